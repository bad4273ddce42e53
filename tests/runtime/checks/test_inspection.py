"""The graph, operators, throughput, memory and profile checks."""

import json
from pathlib import Path

import pytest


@pytest.mark.slow
def test_recompiles_over_changing_shapes(run):
    """pytorch/pytorch#123810."""
    done = run("""
        params: {n: 2}
        inputs: {x: [2, n]}
        call: x.new_ones(x.shape[1], x.shape[1])
        variants:
          eager:
          always: {backend: compile, options: {backend: aot_eager, dynamic: true}}
          never: {backend: compile, options: {backend: aot_eager, dynamic: false}}
          learns: {backend: compile, options: {backend: aot_eager}}
          exported: {backend: export, options: 'dict(dynamic_shapes={"x": {1: torch.export.Dim.AUTO}})'}
          fixed: {backend: export}
        checks:
          equivalence:
          graph: {over: {n: [3, 4, 5]}, assert: [recompiles == 0]}
        """)
    found = [
        (r["status"], r["metrics"].get("recompiles")) for r in done.results if r["check"] == "graph"
    ]
    assert found == [
        ("skipped", None),
        ("pass", 0),
        ("fail", 2),
        ("fail", 1),
        ("pass", 0),
        ("fail", 2),
    ]


def test_graph_breaks_come_with_reasons(run):
    done = run("""
        code: |
          def work(x):
              x = x.sin()
              print("between")
              return x.cos()
        inputs: {x: [4]}
        call: work(x)
        variants: {a: {backend: compile, options: {backend: eager}}}
        checks: {graph: }
        """)
    (result,) = done.results
    found = result["metrics"]
    assert (found["graphs"], found["graph_breaks"], found["recompiles"]) == (2, 1, 0)
    assert "print" in found["break_reasons"][0] and "cos" in found["code"]
    assert Path(result["files"][0]).read_text().strip() == found["code"]


def test_operator_arguments_are_named_and_defaults_filled(run):
    spec = "inputs: {x: 'torch.ones(2, 3).t()'}\ncall: (x + 1).sum(0, dtype=torch.double)\nchecks: {operators: {match: %s}}"
    (result,) = run(spec % "add|sum").results
    x = {"shape": [3, 2], "dtype": "float32", "stride": [1, 3]}
    assert result["metrics"]["calls"] == {
        "add": [{"self": x, "other": 1, "alpha": 1}],
        "sum": [{"self": x, "dim": [0], "keepdim": False, "dtype": "float64"}],
    }
    assert json.loads(Path(result["files"][0]).read_text()) == result["metrics"]["calls"]
    assert run(spec % "conv").code == 3


@pytest.mark.parametrize(
    ("call", "phase", "blocks"),
    [
        ("x.view(-1)", "forward", 0),
        ("x.add_(1)", "forward", 0),
        ("x.sin()", "forward", 1),
        ("x.sin().cos().exp()", "forward", 2),
        ("(x.sin(), x.cos(), x.exp())", "forward", 3),
        ("torch.cat([x, x]).neg()[0].clone()", "forward", 4),
        ("x.neg()", "backward", 1),
        ("x.neg()", "forward_backward", 2),
    ],
)
def test_peak_memory_of_known_allocations(run, call, phase, blocks):
    done = run(f"inputs: {{x: [262144]}}\ncall: {call}\nchecks: {{memory: {{phases: [{phase}]}}}}")
    assert done.results[0]["metrics"]["peak_bytes"] == pytest.approx(blocks * 2**20, abs=64)


def test_a_profile_holds_its_phase_alone(run):
    done = run("""
        sweep: {n: [1, 2]}
        inputs: {x: [n, 8]}
        variants: {"a/b": {call: x.sin()}, "a b": {call: x.sin()}}
        checks: {profile: {phases: [forward, backward], steps: 3}}
        """)
    files = [file for result in done.results for file in result["files"]]
    assert len(set(files)) == 8 and {Path(file).parent.name for file in files} == {"out"}
    assert "aten::sin" in {
        event.get("name") for event in json.loads(Path(files[0]).read_text())["traceEvents"]
    }
    forward, backward = (
        {
            row["name"]: row["calls"]
            for row in done.metric("a b", f"profile/{phase}", "operators", n=1)
        }
        for phase in ("forward", "backward")
    )
    assert forward == {"aten::sin": 1}
    assert backward["aten::cos"] == 1 and "aten::sin" not in backward


def test_throughput_serves_every_input_set_from_every_caller(run):
    done = run("""
        code: |
          import threading
          seen, threads = set(), set()
          def serve(x, *, scale):
              assert not torch.is_grad_enabled()
              seen.add(x.sum().item())
              threads.add(threading.get_ident())
              return x * scale
        inputs: {x: [4], scale: 2}
        model: serve
        call: model(x, scale=scale)
        checks:
          throughput:
            callers: [1, "1 + 2"]
            trials: 3
            profile: true
            assert: [len(seen) == 3 and len(threads) >= 4]
        """)
    (result,) = done.results
    assert result["status"] == "pass"
    assert [row["callers"] for row in result["metrics"]["scaling"]] == [1, 3]
    assert result["metrics"]["latency_seconds"] * result["metrics"][
        "iterations_per_second"
    ] == pytest.approx(3, rel=1e-3)
    assert "aten::mul" in Path(result["files"][0]).read_text()


@pytest.mark.slow
def test_throughput_of_each_kind_of_variant(run):
    done = run("""
        code: "tokens = list(range(1, 30))"
        inputs: {x: [2, 4]}
        model: nn.Linear(4, 4)
        variants:
          module:
          expression: {call: model(x) + 0}
          scripted: {backend: script}
          traced: {backend: trace}
          compiled: {backend: compile, options: {backend: aot_eager}}
          onnx: {backend: onnxruntime}
          wrong: {call: -model(x)}
          changing: {call: model(x.mul_(1.5) / 1.5)}
          unsteady: {call: model(x) * tokens.pop(0)}
          exhausted: {call: model(x) + 0 * tokens.pop()}
        checks: {equivalence: , throughput: {callers: 2}}
        """)
    statuses = [r["status"] for r in done.results if r["check"] == "throughput"]
    assert statuses == ["pass"] * 6 + ["inconclusive", "skipped", "fail", "error"]


def test_a_trace_that_is_wrong_at_another_size_fails(run):
    done = run("""
        params: {n: 2}
        inputs: {x: [n]}
        call: x[:int(len(x))] * 2
        backends: [trace]
        checks: {graph: {over: {n: [2, 3]}}}
        """)
    assert done.reason("trace", "graph/graph") == "at n=3, output has shape (2,) for eager's (3,)"

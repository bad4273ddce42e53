import json
import time

import pytest
import torch

from specgen.runtime.checks.timing.cold_cache import cache_bytes, make_evictor
from specgen.runtime.script.report import format_seconds
from support import QUICK


@pytest.fixture
def fake_clock(monkeypatch):
    """Time passes only in time.sleep, and by 1 ns on each look."""
    now = [0.0]

    def advance(seconds=1e-9):
        now[0] += seconds
        return now[0]

    monkeypatch.setattr(time, "perf_counter", advance)
    monkeypatch.setattr(time, "thread_time", advance)
    monkeypatch.setattr(time, "sleep", advance)


def test_known_times_ratios_and_min_speedup(run, fake_clock):
    done = run("""
        imports: [import time]
        variants:
          full: {call: time.sleep(200e-6)}
          half: {call: time.sleep(100e-6)}
          double: {call: time.sleep(400e-6), checks: {timing: {min_speedup: 0.9}}}
          level: {call: time.sleep(200e-6), checks: {timing: {min_speedup: 0.9}}}
        checks: {timing: {min_speedup: 1.5, budget: 0.05, items: 10, bytes: 2 * 100}}
        """)
    assert [r["status"] for r in done.results] == ["pass", "pass", "fail", "pass"]
    assert [r["metrics"].get("verdict") for r in done.results] == [None, "faster", "slower", "same"]
    full, half = (r["metrics"] for r in done.results[:2])
    assert (full["seconds"], half["speedup"]) == pytest.approx((200e-6, 2), rel=1e-3)
    assert (half["items_per_second"], half["bytes_per_second"]) == pytest.approx(
        (1e5, 2e6), rel=1e-3
    )


def test_min_speedup_within_the_interval_is_inconclusive(run, fake_clock):
    done = run("""
        imports: [import time]
        variants: {a: {call: time.sleep(2)}, b: {call: time.sleep(1)}}
        checks: {timing: {min_speedup: 2.01}}
        """)
    assert done.status("b", "timing/forward") == "inconclusive"
    assert "rounds" in done.one("b", "timing/forward")["summary"]


SLEEPS = """
    imports: [import time]
    %s
    variants: {a: {call: time.sleep(2e-4)}, b: {call: time.sleep(%s)}}
    checks: {timing: {budget: 0.05, %s}}
    """


def test_a_precision_that_is_reached_passes(run, fake_clock):
    done = run(SLEEPS % ("", 2e-4, "precision: 0.01"))
    assert done.metric("b", "timing/forward", "half_width") < 0.01
    assert done.status("b", "timing/forward") == "pass"


@pytest.mark.parametrize(
    ("top", "flag"), [("", "--precision"), ("params: {precision: high}", "--timing-precision")]
)
def test_a_precision_that_is_not_reached_is_not_proven(run, fake_clock, top, flag):
    done = run(SLEEPS % (top, 5e-5, ""), flag, "0.01", "--strict")
    assert "a precision of 3.94%, not 1%" in done.reason("b", "timing/forward")
    assert done.code == 1 and done.metric("b", "timing/forward", "speedup") > 3.9


def test_a_precision_in_percent_is_refused(run):
    done = run(SLEEPS % ("", 0, "precision: 2"))
    assert done.code == 1 and "is a share" in done.reason("b", "timing/forward")


def test_a_param_named_precision_keeps_its_flag(run, fake_clock):
    done = run(SLEEPS % ("params: {precision: 1}", "2e-4 / precision", ""), "--precision", "2")
    assert done.metric("b", "timing/forward", "speedup") == pytest.approx(2, rel=0.01)


def test_only_the_phase_is_inside_the_timer(run, fake_clock):
    done = run("""
        code: |
          import contextlib, time
          class Slow(torch.autograd.Function):
              @staticmethod
              def forward(ctx, x):
                  time.sleep(1e-3)
                  return x * 2
              @staticmethod
              def backward(ctx, grad):
                  time.sleep(3e-3)
                  return grad * 2
          def untimed(value):
              time.sleep(5e-3)
              return value
        inputs: {x: [4]}
        call: Slow.apply(x)
        variants:
          a:
            inputs: {x: untimed(x)}
            output: untimed(output)
            context: [untimed(contextlib.nullcontext())]
        checks: {timing: {phases: [forward, backward, forward_backward]}}
        """)
    for name in ("seconds", "first_call_seconds"):
        assert [r["metrics"][name] for r in done.results] == pytest.approx(
            [1e-3, 3e-3, 4e-3], rel=1e-3
        )


@pytest.mark.parametrize("grad", ["disabled", "inference"])
def test_work_that_changes_its_inputs_always_gets_fresh_ones(run, grad):
    done = run(
        f"""
        grad: {grad}
        code: |
          def consume(x, log):
              assert x.sum() == 4 and not log
              log.append(x.mul_(2))
        inputs: {{x: torch.ones(4), log: list()}}
        call: consume(x, log)
        checks: {{timing: }}
        """,
        *QUICK,
    )
    assert done.code == 0


def test_gradients_do_not_accumulate(run):
    done = run(
        """
        code: |
          def work(model, x):
              output = model(x)
              output.register_hook(lambda grad: check(model))
              return output
          def check(model):
              assert model.weight.grad is None
        model: nn.Linear(2, 2)
        inputs: {x: [2]}
        call: work(model, x)
        checks: {timing: {phases: [backward, forward_backward]}}
        """,
        *QUICK,
    )
    assert done.code == 0


def test_rebuilds_move_weights_and_inputs(run):
    done = run("""
        code: "places = set()"
        model: nn.Linear(2, 2)
        inputs: {x: [2]}
        call: places.add((x.data_ptr(), model.weight.data_ptr()))
        checks:
          timing:
            repeats: 100
            assert: ["calls == 100 and 5 <= rebuilds <= min(len(set(p)) for p in zip(*places))"]
        """)
    assert done.code == 0


def test_a_variant_that_raises_while_timed_leaves_the_others(run):
    done = run("""
        code: "tokens = list(range(30))"
        variants: {a: {call: "1"}, b: {call: tokens.pop()}, c: {call: "2"}}
        checks: {timing: {repeats: 100}}
        """)
    assert [r["status"] for r in done.results] == ["pass", "error", "pass"]


def test_flops_are_counted_for_each_phase(run):
    done = run(
        "inputs: {a: [4, 5], b: [5, 6]}\ncall: a @ b\nchecks: {timing: {flops: auto, phases: [forward, backward]}}",
        *QUICK,
    )
    assert [r["metrics"]["flops"] for r in done.results] == [240, 480]


def test_a_cold_cache_is_evicted_before_each_call(run, monkeypatch):
    cpu = torch.device("cpu")
    assert make_evictor(cpu).__self__.nbytes == 2 * cache_bytes(cpu)
    evictions = []
    monkeypatch.setattr(torch.Tensor, "sum", lambda self: evictions.append(self.nbytes))
    done = run("call: '1'\nchecks: {timing: {cache: cold, repeats: 12}}", "--set", "threads=1")
    assert done.results[0]["settings"]["cache"] == "cold"
    assert len(evictions) >= 12 and set(evictions) == {2 * cache_bytes(cpu)}


def test_cuda_graph_on_the_cpu_is_skipped(run):
    assert run("call: '1'\nchecks: {timing: {cuda_graph: true}}").results[0]["status"] == "skipped"


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(1.234e-7, "123 ns"), (9.9996e-4, "1 ms"), (0.0123, "12.3 ms"), (1500.0, "1500 s")],
)
def test_units(seconds, shown):
    assert format_seconds(seconds) == shown


def test_a_sweep_ends_in_a_summary(run, fake_clock, tmp_path):
    done = run("""
        imports: [import time]
        sweep: {n: [1, 4]}
        variants: {a: {call: time.sleep(4e-4)}, b: {call: time.sleep(n * 1e-4)}}
        checks: {timing: {budget: 0.05}}
        """)
    assert "geometric mean 2.00x over 2 cases, 1 faster and 0 slower" in done.printed.replace(
        "2.000x", "2.00x"
    )
    assert json.loads((tmp_path / "results.json").read_text())["summary"][0]["faster"] == 1

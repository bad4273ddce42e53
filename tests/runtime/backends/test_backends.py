import importlib
import importlib.util
import sys

import pytest
import torch

from specgen.compiler.reading.schemas import spec_schema
from specgen.compiler.registry import registered
from support import QUICK

pytestmark = pytest.mark.slow

AOT_EAGER = "compile, options: {backend: aot_eager}"
WITH_AUTOGRAD = ["script", "trace", AOT_EAGER, "export", "fx"]
CHEAP = [*WITH_AUTOGRAD, "onnxruntime"]


def against_eager(backend, body, checks="equivalence: "):
    return f"{body}\nvariants: {{eager: , other: {{backend: {backend}}}}}\nchecks: {{{checks}}}"


MODULE = "model: ['nn.Linear(4, 4)', nn.BatchNorm1d(4), nn.ReLU()]\ninputs: {x: [3, 4]}"
NESTED = """params: {power: 2}
let: {shift: torch.randn(4)}
inputs:
  x: [3, 4]
  pair: (torch.randn(4), torch.randn(4))
  named: '{"a": [torch.randn(4)]}'
  unused: [2]
  scale: 0.5
model: nn.Linear(4, 4)
call: '{"y": (model(x) * scale + pair[0]) ** power, "z": named["a"][0] - pair[1] + shift}'"""
FUNCTION = (
    "code: |\n  def f(x, y):\n      return F.relu(x) + y, x * y\nmodel: f\ninputs: {x: [4], y: [4]}"
)


@pytest.mark.parametrize("backend", CHEAP)
@pytest.mark.parametrize("body", [MODULE, NESTED, FUNCTION], ids=["module", "nested", "function"])
def test_every_kind_of_work_on_every_backend(run, backend, body):
    done = run(against_eager(backend, body, "equivalence: , timing: "), *QUICK)
    assert [r["status"] for r in done.results] == ["pass"] * 3
    assert done.metric("other", "timing/forward", "compile_seconds") > 0


@pytest.mark.parametrize("backend", CHEAP)
def test_wrapping_the_model_leaves_the_call_in_python(run, backend):
    body = MODULE + "\ncall: model(input=x).tolist()"
    assert run(against_eager(backend + ", wrap: model", body)).status("other") == "pass"


@pytest.mark.parametrize("backend", WITH_AUTOGRAD)
def test_gradients_and_state_go_through(run, backend):
    checks = "equivalence: , timing: {phases: [backward, forward_backward]}"
    done = run(against_eager(backend, MODULE + "\nmode: train", checks), *QUICK)
    assert [r["status"] for r in done.results] == ["pass"] * 7


@pytest.mark.parametrize("backend", WITH_AUTOGRAD)
def test_autocast_is_honoured(run, backend):
    checks = "equivalence: {assert: [output.dtype == torch.bfloat16]}"
    assert run(against_eager(backend, MODULE + "\nautocast: bfloat16", checks)).code == 0


@pytest.mark.parametrize("backend", ["trace", "export", "onnxruntime"])
def test_structured_values_come_back_whole(run, backend):
    body = """code: |
  import collections, dataclasses
  Pair = collections.namedtuple("Pair", "a b")
  @dataclasses.dataclass
  class Box:
      value: object
      note: object = None
inputs: {box: Box(torch.randn(3))}
call: Box(Pair(box.value + 1, box.value * 2), "text")"""
    checks = "equivalence: {assert: ['output.value.b.shape == (3,) and output.note == \"text\"']}"
    assert run(against_eager(backend, body, checks)).code == 0


def test_a_value_that_tracing_bakes_in_fails(run):
    done = run(against_eager("trace", "inputs: {x: [8]}\ncall: x * x.max().item()"))
    assert "in trial 2" in done.reason("other")


@pytest.mark.parametrize(
    "backend",
    [
        "script",
        "export",
        "fx",
        "onnxruntime",
        "compile, options: {fullgraph: true}",
        "compile, options: {backend: nope}",
    ],
)
def test_a_failed_build_is_that_variants_error(run, backend):
    body = "code: |\n  def f(x):\n      print(x.numpy(), flush=True)\n      return x + 1 if x.sum() > 0 else x\ninputs: {x: [2]}\ncall: f(x)"
    done = run(against_eager(backend, body, "timing: "), *QUICK)
    assert [r["status"] for r in done.results] == ["pass", "error"]


def test_onnxruntime_skips_what_it_cannot_do_and_refuses_autocast(run):
    done = run(
        against_eager(
            "onnxruntime", MODULE, "equivalence: , timing: {phases: [backward]}, memory: "
        ),
        *QUICK,
    )
    assert [r["status"] for r in done.results if r["variant"] == "other"] == ["pass"] + [
        "skipped"
    ] * 3
    assert "no backward" in done.reason("other", "equivalence/gradients")
    assert run(against_eager("onnxruntime", MODULE + "\nmode: train")).status("other") == "skipped"
    assert (
        run(against_eager("onnxruntime", MODULE + "\nautocast: bfloat16")).status("other")
        == "error"
    )


def test_onnxruntime_gets_the_threads_and_only_the_devices_provider(run, monkeypatch):
    import onnxruntime

    sessions, real = [], onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda *a, **k: sessions.append(real(*a, **k)) or sessions[-1],
    )
    assert run(against_eager("onnxruntime, threads: 3", MODULE)).code == 0
    assert [
        (s.get_session_options().intra_op_num_threads, s.get_providers()) for s in sessions
    ] == [(3, ["CPUExecutionProvider"])]
    monkeypatch.setattr(onnxruntime, "get_available_providers", list)
    assert "no execution provider" in run(against_eager("onnxruntime", MODULE)).reason("other")


def test_onnxruntime_pools_borders_as_torch_does(run):
    """pytorch/pytorch#183528."""
    body = "inputs: {x: {shape: [1, 1, 4, 4], fill: arange}}\ncall: F.avg_pool2d(x, 3, 2, 1, True, True)"
    assert run(against_eager("onnxruntime", body)).status("other") == "pass"


@pytest.mark.skipif(
    importlib.util.find_spec("intel_extension_for_pytorch"), reason="it is installed"
)
def test_an_absent_backend_is_skipped_with_a_hint(run):
    assert "pip install intel-extension" in run(against_eager("ipex", MODULE)).reason("other")


@pytest.mark.exhaustive
def test_aoti(run):
    done = run(
        against_eager("aoti", NESTED, "equivalence: , timing: {phases: [forward, backward]}"),
        *QUICK,
    )
    assert [r["status"] for r in done.results if r["variant"] == "other"] == ["pass", "skipped"] * 2


def test_inductor_draws_like_eager_while_compared_and_reports_its_cache(run, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    spec = against_eager(
        "compile", "inputs: {x: [64]}\ncall: F.dropout(x) + 1", "equivalence: , timing: "
    )
    for cache in ("cold", "warm"):
        done = run(spec, *QUICK)
        assert (done.code, done.status("other")) == (0, "pass")
        assert done.metric("other", "timing/forward", "compile_cache") == cache


@pytest.mark.skipif(not "2.13" <= torch.__version__ < "2.15", reason="seen on 2.13 and 2.14")
def test_inductor_changes_strides(run):
    """pytorch/pytorch#198364."""
    body = "inputs: {x: 'torch.randn(6, 5).t()', y: [5, 6]}\ncall: x.copysign(y)"
    assert "(6, 1)" in run(against_eager("compile", body, "equivalence: {strides: true}")).reason(
        "other"
    )


def test_compiling_nothing_is_an_error(run):
    body = (
        "code: hidden = torch.compiler.disable(lambda x:x.sin())\ninputs: {x: [4]}\ncall: hidden(x)"
    )
    done = run(against_eager("compile", body, "timing: "), *QUICK)
    assert "nothing was compiled" in done.reason("other", "timing/forward")


def test_recompiling_while_timed_is_an_error(run):
    body = """code: |
  calls = [0]
  @torch.compiler.disable
  def size():
      calls[0] += 1
      return "x" * (1 + calls[0] // 10)
  def work(x):
      n = size()
      return x * len(n)
inputs: {x: [4]}
call: work(x)"""
    done = run(against_eager(AOT_EAGER, body, "timing: {repeats: 50}"), *QUICK)
    assert "recompiled" in done.reason("other", "timing/forward")


def test_many_compiled_variants_and_cases_each_get_a_graph(run):
    variants = ", ".join(
        f"v{i}: {{backend: compile, wrap: model, options: {{backend: eager, dynamic: false}}}}"
        for i in range(10)
    )
    done = run(
        f"sweep: {{n: [1, 2]}}\ninputs: {{x: [n]}}\nmodel: nn.GELU()\nvariants: {{{variants}}}\nchecks: {{timing: }}",
        *QUICK,
    )
    assert [r["status"] for r in done.results] == ["pass"] * 20


@pytest.mark.parametrize("backend", CHEAP)
def test_a_wrapped_model_that_never_runs_is_an_error(run, backend):
    done = run(
        against_eager(
            backend + ", wrap: model", MODULE + "\ncall: x @ model.get_submodule('0').weight"
        )
    )
    assert done.status("other") == "error"


def test_the_schema_the_compiler_and_the_harness_name_the_same_backends():
    choices = spec_schema()["definitions"]["backend"]["enum"]
    assert set(choices) == {"eager", *registered("backends")}
    for name in registered("backends"):
        harness = importlib.import_module(f"specgen.runtime.backends.{name}")
        assert getattr(harness, f"{name.title()}Backend").name == name


def test_a_backend_whose_package_is_absent_is_skipped(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    done = run(
        "inputs: {x: [4]}\ncall: -x\nbackends: [eager, onnxruntime]\nchecks: {equivalence: }"
    )
    assert done.code == 3
    assert done.reason("onnxruntime").endswith("pip install onnx onnxruntime onnxscript")


def test_onnxruntime_with_bound_outputs_as_on_a_device(monkeypatch):
    from specgen.runtime.backends.onnxruntime import OnnxruntimeBackend
    from specgen.runtime.checks.equivalence.check import Equivalence
    from specgen.runtime.core.case import select_cases
    from specgen.runtime.core.lineup import Lineup
    from specgen.runtime.core.scenario import Scenario, Variant
    from specgen.runtime.core.session import Session

    def work(x, unused):
        return x.relu(), x.sum(0)

    monkeypatch.setattr(OnnxruntimeBackend, "keeps_outputs", True)
    variants = {"eager": Variant(work), "bound": Variant(work, backend=OnnxruntimeBackend)}
    scenario = Scenario(
        "bound",
        variants,
        [Equivalence()],
        inputs=lambda: {"x": torch.randn(3, 4), "unused": torch.ones(1)},
    )
    (result,) = Lineup(select_cases(Session(scenario))[0]).results(scenario.checks[0])
    assert result.status == "pass", result.reason

"""Committed scripts on a CUDA GPU, or else on the CPU. Needs only torch and pytest."""

import importlib.util
import subprocess
import sys

import pytest
import torch

from support import ROOT, Run, read_results

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
pytestmark = pytest.mark.slow
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")
needs_two = pytest.mark.skipif(HAS_GPU and torch.cuda.device_count() < 2, reason="NCCL needs two")

# Each must end OK: a script under generated/, and its flags.
SCRIPTS = [
    "unary --variant gather --repeats 100",
    "training/functional --steps 20 --budget 0.2",
    "serving",
    "graphs/inplace",
    "graphs/custom_compilers",
    "graphs/conv_arguments",
    "graphs/conv_backends --variant eager_bfloat16 --budget 0.2",
    "graphs/mixed_dtype_mutation",
    "training/reid --targets grouped",
    # A CPU takes minutes over this in float16.
    pytest.param("training/reid --targets grouped --fused true --set amp=O2", marks=needs_gpu),
    "learn/cuda_graph --precision 0.05 --budget 0.2",
    "kernels/triton_softmax",
    pytest.param("ranks/parallel --case 0 --variant ddp fsdp tensor pipeline", marks=needs_two),
]
ON_THE_CPU = {"training/reid": "--batch 8 --height 32 --width 16 --steps 1"}


@pytest.fixture
def on_device(tmp_path):
    """In a process of its own, as a fault on a GPU lasts."""

    def run(line):
        name, *flags = line.split()
        flags += [] if HAS_GPU else ON_THE_CPU.get(name, "").split()
        script, saved = ROOT / f"generated/{name}.py", tmp_path / "r.json"
        command = [sys.executable, script, "--device", DEVICE, "--json", saved, *flags]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
        print(done.stdout, done.stderr)
        return Run(done.returncode, done.stdout, read_results(saved))

    return run


def assert_ok(done):
    assert done.code == 0 and done.printed.splitlines()[-1].startswith("OK")


@pytest.mark.one_in(len(SCRIPTS))  # tests/examples runs every script on the CPU.
@pytest.mark.parametrize("line", SCRIPTS)
def test_script_ends_ok(on_device, line):
    assert_ok(on_device(line))


@needs_gpu
@pytest.mark.parametrize(
    ("line", "setting", "value"),
    [("unary --variant gather", "cache", "cold"), ("learn/cuda_graph", "cuda_graph", True)],
)
def test_every_phase_is_timed_with_the_option(on_device, line, setting, value):
    results = on_device(f"{line} --budget 0.2").results
    assert {r["settings"].get(setting) for r in results if r["check"] == "timing"} == {value}


@pytest.mark.parametrize("fault", ["index", pytest.param("address", marks=needs_gpu)])
def test_an_illegal_access_is_the_error_of_its_variant(on_device, fault):
    done = on_device(f"gpu/illegal_access --fault {fault}")
    assert done.code == 1
    assert {r["variant"] for r in done.results if r["status"] == "error"} == {"faulty"}
    assert done.status("earlier") == "pass"
    assert done.status("later") == ("skipped" if HAS_GPU else "pass")


@pytest.mark.parametrize("graph", ["false", pytest.param("true", marks=needs_gpu)])
def test_a_side_stream_is_waited_for_and_gains_nothing(on_device, graph):
    done = on_device(f"gpu/side_stream --graph {graph} --budget {0.5 if HAS_GPU else 0.05}")
    assert_ok(done)
    if HAS_GPU:
        for clock in ("seconds", "device_seconds"):
            plain, aside = (done.metric(k, "timing/forward", clock) for k in ("plain", "in_call"))
            assert aside > 0.8 * plain


def ratio_by_do_bench(size):
    if not (HAS_GPU and importlib.util.find_spec("triton")):
        return None
    from triton.testing import do_bench

    x = torch.randn(size, size, device=DEVICE)
    works = lambda: (x @ x, x @ x), lambda: x @ x
    twice, once = (do_bench(work, return_mode="median") for work in works)
    return twice / once


@pytest.mark.parametrize("size", [128, 512, 2048] if HAS_GPU else [128])
def test_a_known_speedup_beside_do_bench(on_device, capsys, size):
    done = on_device(f"gpu/known_ratio --size {size} --budget {1 if HAS_GPU else 0.1}")
    found = done.one("once", "timing/forward")
    ratios = {"specgen": found["metrics"].get("speedup"), "do_bench": ratio_by_do_bench(size)}
    errors = (f"{k} {v / 2 - 1:+.1%}" if v else f"{k} not run" for k, v in ratios.items())
    with capsys.disabled():
        print(f"\nerror of a speed-up of 2, matmul of {size} on {DEVICE}: {', '.join(errors)}")
    assert_ok(done)
    assert {f"{k}_per_second" for k in ("flops", "bytes", "items")} <= found["metrics"].keys()
    if HAS_GPU:
        assert found["settings"]["clock"] == "device"
        assert ratios["specgen"] == pytest.approx(2, rel=0.15)
        # With TF32 in its peak, a large float32 matmul would get about a tenth.
        assert (0.5 if size == 2048 else 0) < found["metrics"]["roofline_share"] < 1.2

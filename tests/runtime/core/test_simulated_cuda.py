"""What the harness asks of CUDA, held against a simulation. tests/gpu asks the hardware."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import specgen
from simulated_cuda import LAUNCH, SimulatedCuda
from specgen.capturing import watching
from specgen.runtime.checks.explain.tape import sample_of
from specgen.runtime.checks.timing import roofline, stopwatch
from specgen.runtime.checks.timing.cuda_graph import capture_graph
from specgen.runtime.core import devices
from specgen.runtime.core.conditions import Conditions
from specgen.runtime.core.prepared import Work
from specgen.runtime.core.settings import Settings

CUDA = torch.device("cuda")


@pytest.fixture
def gpu(monkeypatch):
    return SimulatedCuda(monkeypatch)


@pytest.fixture
def unusable_gpu(monkeypatch):
    def fail():
        raise torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)
    yield
    devices.why_unusable.cache_clear()


def test_an_unusable_gpu_is_skipped_and_the_cpu_runs(run, unusable_gpu):
    done = run("""
        devices: [cpu, cuda]
        inputs: {x: [4]}
        variants: {a: {call: x * 2}, b: {call: x + x}}
        checks: {equivalence: }
        """)
    assert done.code == 0 and done.status("b") == "pass+skipped"
    assert "cuda is unusable: DeferredCudaCallError" in done.printed


def test_live_objects_are_checked_beside_an_unusable_gpu(unusable_gpu):
    works = {"a": lambda x: x * 2, "b": lambda x: x + x}
    assert specgen.check(works, torch.randn(4), "equivalence").ok


def aside(gpu, seconds, switch):
    def call():
        with switch(torch.cuda.Stream()):
            gpu.launch(seconds)

    return call


SWITCHES = pytest.mark.parametrize("switch", [torch.cuda.stream, lambda stream: stream])


@SWITCHES
@pytest.mark.parametrize("clock", [lambda: stopwatch.time_with_events, stopwatch.DeviceStopwatch])
def test_both_clocks_count_a_short_kernel_on_a_side_stream(gpu, clock, switch):
    usual = torch.cuda.set_stream
    assert clock()(aside(gpu, 20e-6, switch), (), 1) == pytest.approx(20e-6, abs=1.01 * LAUNCH)
    assert torch.cuda.set_stream is usual


def test_the_device_clock_waits_for_an_extensions_own_stream(gpu):
    own = torch.cuda.Stream()
    assert stopwatch.DeviceStopwatch()(lambda: gpu.launch(0.01, own), (), 1) > 0.009


@SWITCHES
def test_a_graph_replays_what_ran_on_a_side_stream(gpu, switch):
    replay = capture_graph(Work(aside(gpu, 1e-3, switch))).call
    gpu.synchronize()
    assert stopwatch.DeviceStopwatch()(replay, (), 1) == pytest.approx(1e-3)


@pytest.mark.parametrize("where", ["call", "setup"])
def test_a_failed_capture_tells_its_cause_and_leaves_nothing_behind(gpu, where):
    usual = gpu.current
    work = (
        Work(gpu.synchronize)
        if where == "call"
        else Work(int, setup=lambda: gpu.synchronize() or ())
    )
    with pytest.raises(RuntimeError, match="not permitted when stream is capturing"):
        capture_graph(work)
    assert gpu.current is usual and not gpu.is_generator_capturing


def test_no_variant_inherits_anothers_stream(gpu):
    usual = gpu.current
    with Conditions(Settings(), CUDA).held("disabled", {}):
        torch.cuda.set_stream(torch.cuda.Stream())
    assert gpu.current is usual


def test_the_caches_bandwidth_is_not_the_cost_of_a_launch(gpu, monkeypatch):
    cache, rate, least_kernel = 2**26, 8e12, 1e-6

    class Data:
        def __init__(self, count, **ignored):
            self.nbytes = 4 * count

        def chunk(self, count):
            return self, self

        def sum(self, other=None, passes=1):
            gpu.launch(
                least_kernel + passes * self.nbytes / (rate if self.nbytes <= cache else 2e12)
            )

        def mul_(self, other):
            self.sum(passes=2)

        copy_ = sum

    monkeypatch.setattr(torch, "ones", Data)
    monkeypatch.setattr(roofline, "cache_bytes", lambda device: cache)
    sizes = roofline.bandwidth_sizes(CUDA, 4096)
    assert 0.85 * rate < max(roofline.peak_bandwidth.__wrapped__(CUDA, n, ()) for n in sizes) < rate


@pytest.mark.parametrize("by_module", [False, True])
def test_captured_times_leave_out_the_waits(gpu, monkeypatch, by_module):
    def slow_wait(device=None):
        gpu.synchronize()
        gpu.now += 30e-6

    class Least:
        def neg_(self):
            gpu.launch(0)

    monkeypatch.setattr(torch.cuda, "synchronize", slow_wait)
    monkeypatch.setattr(torch, "ones", lambda *size, device: Least())
    watches = watching.Stopwatches(CUDA)

    def work():
        for name, seconds in [("large", 200e-6), *itertools.repeat(("small", 0), 10)]:
            watches.timed(name, dict, lambda seconds=seconds: gpu.launch(seconds))

    watches.timed("outer", dict, work) if by_module else work()
    found = list(watches.found())
    whole = 200e-6 + 11 * LAUNCH
    assert sum(call["seconds"] for call in found) == pytest.approx(whole, rel=0.06)
    assert found[0]["whole_seconds"] == pytest.approx(whole if by_module else 205e-6, rel=0.06)


class WithoutTake(TorchDispatchMode):
    """As MPS is."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func is not torch.ops.aten.take.default
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    "tensor",
    [torch.tensor(3.0), torch.randn(4, 5).T, torch.randn(9, 70, 3).permute(2, 0, 1)[:, 1:]],
)
def test_a_sample_needs_no_take_and_ignores_the_layout(tensor):
    with WithoutTake():
        sample = sample_of(tensor)
    assert sample.equal(sample_of(tensor.flatten())) and len(sample) == min(256, tensor.numel())

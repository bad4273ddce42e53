"""The memory check: peak tensor bytes of the work itself."""

from typing import Any, TypedDict

import torch

from ..core.devices import device_module, synchronize
from ..core.errors import Skip
from ..core.lineup import Lineup
from ..core.prepared import Work
from ..core.results import Result
from .per_variant import PhaseCheck


def peak_on_cpu(work: Work) -> int:
    """From the allocator's own events, which include what an operator holds briefly."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
        # The set-up is recorded too: only then is it noticed when the work frees its tensors.
        args = work.arguments()
        with torch.profiler.record_function("specgen work"):
            work.call(*args)
    recorded: Any = profiler.profiler
    events = sorted(recorded.kineto_results.events(), key=lambda event: event.start_ns())
    began = next(event.start_ns() for event in events if event.name() == "specgen work")
    held = peak = 0
    for event in events:
        if (
            event.name() == "[memory]"
            and event.start_ns() >= began
            and event.device_type().name == "CPU"
        ):
            held += event.nbytes()
            peak = max(peak, held)
    return peak


def peak_on_accelerator(work: Work, device: torch.device) -> int:
    module = device_module(device)
    if not hasattr(module, "max_memory_allocated"):
        raise Skip(f"torch keeps no peak memory for {device.type}")
    args = work.arguments()
    synchronize(device)
    module.reset_peak_memory_stats(device)
    before = module.memory_allocated(device)
    work.call(*args)
    synchronize(device)
    return int(module.max_memory_allocated(device) - before)


class MemoryMetrics(TypedDict):
    peak_bytes: int


class Memory(PhaseCheck):
    name = "memory"

    def look_at(self, lineup: Lineup, result: Result, work: Work) -> None:
        prepared = lineup.prepared(result.variant)
        if not prepared.backend.uses_torch_memory:
            raise Skip(f"{prepared.backend.name} allocates outside torch")
        if prepared.backend.replays_graphs:
            raise Skip("its CUDA graphs reuse a pool of their own, which no replay allocates from")
        is_cpu = prepared.device.type == "cpu"
        peak = peak_on_cpu(work) if is_cpu else peak_on_accelerator(work, prepared.device)
        result.metrics = MemoryMetrics(peak_bytes=peak)
        power = sum(peak >= 1000 * 1024**step for step in range(4))
        unit = ("B", "KiB", "MiB", "GiB", "TiB")[power]
        result.summary = f"peak {peak / 1024**power:.3g} {unit}"

"""The memory check: peak tensor bytes of the work itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import torch

from ..core.devices import device_module, synchronize
from ..core.errors import Skip
from ..core.lineup import Lineup
from ..core.prepared import Prepared, Work
from ..core.results import Result
from ..script.report import SIZES, format_bytes, format_ratio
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


class MemoryOption:
    """Its code is linked only where it is used."""

    def measure(self, lineup: Lineup, result: Result) -> dict[str, int]:
        raise NotImplementedError

    def answer(self, lineup: Lineup, request: str) -> None:
        """In a process that `measure` started."""


def why_no_peak(prepared: Prepared) -> str | None:
    if not prepared.backend.uses_torch_memory:
        return f"{prepared.backend.name} allocates outside torch"
    if prepared.backend.replays_graphs:
        return "its CUDA graphs reuse a pool of their own, which no replay allocates from"
    return None


@dataclass
class Memory(PhaseCheck):
    name, crosses = "memory", True
    footprint: MemoryOption | None = None

    def look_at(self, lineup: Lineup, result: Result, work: Work) -> None:
        prepared, found = lineup.prepared(result.variant), dict[str, int]()
        if not (absence := why_no_peak(prepared)):
            is_cpu = prepared.device.type == "cpu"
            peak = peak_on_cpu(work) if is_cpu else peak_on_accelerator(work, prepared.device)
            found["peak_bytes"] = peak
        result.metrics, result.reason = found, absence

    def fill(self, lineup: Lineup, result: Result) -> None:
        PhaseCheck.fill(self, lineup, result)
        found = cast(dict[str, int], result.metrics)
        found |= self.footprint.measure(lineup, result) if self.footprint else {}
        if not found:
            raise Skip(result.reason)
        result.reason = result.reason and f"no peak is given: {result.reason}"
        sizes = [f"{word} {format_bytes(found[k])}" for k, word in SIZES.items() if k in found]
        result.summary = ", ".join(sizes)
        peaks = lineup.side(result.variant).share.among(found.get("peak_bytes", 0))
        result.summary += f" (by rank {', '.join(map(format_bytes, peaks))})" if peaks[1:] else ""

    def compare(self, result: Result, first: Result) -> None:
        ours, theirs = (cast(int, one.metrics.get("peak_bytes")) for one in (result, first))
        if ours is not None and (theirs or theirs == ours):
            ratio = ours / theirs if theirs else 1.0
            result.metrics = {**result.metrics, "peak_ratio": ratio}
            result.summary += f", {format_ratio(ratio)} the baseline's peak" if ratio != 1 else ""

    def run(self, lineup: Lineup) -> Iterator[Result]:
        if self.footprint and (request := lineup.session.flags.alone):
            self.footprint.answer(lineup, request)
        else:
            yield from PhaseCheck.run(self, lineup)

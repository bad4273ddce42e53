"""The profile check: a Chrome trace and the top operators, in a pass of its own."""

from collections.abc import Iterator

import torch

from ..core.devices import synchronize
from ..core.lineup import Lineup
from ..core.prepared import Work
from ..core.report import format_seconds
from ..core.results import Result
from ..core.scope import Refusal, Skip
from .files import output_file
from .phases import for_each_phase

TOP_OPERATORS = 10


def activities_for(device: torch.device) -> list[torch.profiler.ProfilerActivity]:
    kinds = torch.profiler.ProfilerActivity
    is_added = device.type == torch._C._get_privateuse1_backend_name()
    own = kinds.PrivateUse1 if is_added else getattr(kinds, device.type.upper(), None)
    return [
        kind
        for kind in torch.profiler.supported_activities()
        if kind in (kinds.CPU, own)
    ]


def take_profile(lineup: Lineup, result: Result, work: Work) -> None:
    prepared = lineup.prepared(result.variant)
    if not prepared.backend.uses_torch_memory:
        raise Skip(f"torch's profiler cannot see into {prepared.backend.name}")
    steps = lineup.options("profile", result.variant).get("steps", 1)
    if steps < 1:
        raise Refusal(f"steps must be at least 1, not {steps}")
    activities = activities_for(prepared.device)
    with torch.profiler.profile(activities=activities, record_shapes=True) as profiler:
        for _ in range(steps):
            with torch.profiler.record_function("untimed set-up"):
                args = work.arguments()
                synchronize(prepared.device)
            with torch.profiler.record_function(f"{result.part} phase"):
                work.call(*args)
                synchronize(prepared.device)
    profiler.export_chrome_trace(output_file(lineup, result, ".trace.json"))

    events = profiler.events() or []
    on_host = [event for event in events if event.device_type.name == "CPU"]
    spans = [e.time_range for e in on_host if e.name == f"{result.part} phase"]
    totals: dict[str, list[float]] = {}
    for event in on_host:
        # By time, not by parent: an accelerator's backward runs on another thread.
        if not event.is_user_annotation and any(
            s.start <= event.time_range.start <= s.end for s in spans
        ):
            took = (
                event.self_device_time_total
                if len(activities) > 1
                else event.self_cpu_time_total
            )
            totals.setdefault(event.name, []).append(took / 1e6)
    top = sorted(totals, key=lambda name: -sum(totals[name]))[:TOP_OPERATORS]
    result.metrics["operators"] = [
        {
            "name": name,
            "calls": len(totals[name]) / steps,
            "seconds": sum(totals[name]) / steps,
        }
        for name in top
    ]
    if not top:
        result.mark("inconclusive", "the profiler saw no operator")
        return
    result.summary = f"most in {top[0]:.40}"
    result.details = [
        f"{format_seconds(row['seconds']):>9} {row['calls']:6g} x {row['name']:.70}"
        for row in result.metrics["operators"]
    ]


def check_profile(lineup: Lineup) -> Iterator[Result]:
    return for_each_phase(lineup, "profile", take_profile)

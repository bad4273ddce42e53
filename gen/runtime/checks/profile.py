"""The profile check: a Chrome trace and the top operators, in a pass of its own."""

from dataclasses import dataclass
from typing import Any, TypedDict

import torch

from ..core.devices import synchronize
from ..core.errors import Refusal, Skip
from ..core.lineup import Lineup
from ..core.prepared import Work
from ..core.results import Result, Status
from ..script.report import format_seconds
from .files import output_file
from .per_variant import PhaseCheck

TOP_OPERATORS = 10


def activities_for(device: torch.device) -> list[torch.profiler.ProfilerActivity]:
    kinds = torch.profiler.ProfilerActivity
    is_added = device.type == torch._C._get_privateuse1_backend_name()
    own = kinds.PrivateUse1 if is_added else getattr(kinds, device.type.upper(), None)
    return [kind for kind in torch.profiler.supported_activities() if kind in (kinds.CPU, own)]


class OperatorTime(TypedDict):
    name: str
    calls: float
    seconds: float


@dataclass
class Profile(PhaseCheck):
    name = "profile"
    steps: int = 1

    def look_at(self, lineup: Lineup, result: Result, work: Work) -> None:
        prepared = lineup.prepared(result.variant)
        if not prepared.backend.uses_torch_memory:
            raise Skip(f"torch's profiler cannot see into {prepared.backend.name}")
        steps = lineup.options(self, result.variant).steps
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

        def is_inside(event: Any) -> bool:
            return any(span.start <= event.time_range.start <= span.end for span in spans)

        totals: dict[str, list[float]] = {}
        for event in on_host:
            # By time, not by parent: an accelerator's backward runs on another thread.
            if not event.is_user_annotation and is_inside(event):
                took = (
                    event.self_device_time_total
                    if len(activities) > 1
                    else event.self_cpu_time_total
                )
                totals.setdefault(event.name, []).append(took / 1e6)
        # Such as Triton's, which no operator launches.
        launched = {k.name for e in on_host if not e.is_user_annotation for k in e.kernels}
        for event in events:
            is_kernel = event.device_type.name != "CPU" and not event.is_user_annotation
            if is_kernel and event.name not in launched and is_inside(event):
                totals.setdefault(event.name, []).append(event.time_range.elapsed_us() / 1e6)
        top = sorted(totals, key=lambda name: -sum(totals[name]))[:TOP_OPERATORS]
        rows = [
            OperatorTime(name=k, calls=len(totals[k]) / steps, seconds=sum(totals[k]) / steps)
            for k in top
        ]
        result.metrics = {"operators": rows}
        if not top:
            result.mark(Status.INCONCLUSIVE, "the profiler saw no operator")
            return
        result.summary = f"most in {top[0]:.40}"
        result.details = [
            f"{format_seconds(row['seconds']):>9} {row['calls']:6g} x {row['name']:.70}"
            for row in rows
        ]

"""The operators that ran at each site, by torch's profiler."""

import bisect
import collections
from dataclasses import dataclass, field
from typing import Any

import torch

from ...core.sites import Site
from .tracer import SiteMeter

MARK = "specgen site "
COMPILED = ("Torch-Compiled Region", "CompiledFunction")


@dataclass
class Operations:
    """By operator. Calls count those inside others too; seconds only the outermost."""

    calls: collections.Counter[str] = field(default_factory=collections.Counter)
    seconds: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))
    inclusive: collections.Counter[str] = field(default_factory=collections.Counter)  # In ns.

    def add(self, other: "Operations") -> None:
        self.calls += other.calls
        self.inclusive += other.inclusive
        for name, seconds in other.seconds.items():
            self.seconds[name] += seconds


class Marker(SiteMeter):
    """Leaves an event in the profile at each change of site."""

    def __init__(self) -> None:
        super().__init__(float)
        self.marked: list[Site] = []

    def begin(self) -> None:
        self.marked.clear()
        self.move(self.site)

    def move(self, site: Site, *_: object) -> None:
        super().move(site)
        with torch._C._profiler._RecordFunctionFast(MARK):
            self.marked.append(site)


def operations_by_site(profiler: Any, marked: list[Site]) -> dict[Site, Operations]:
    events = [e for e in profiler.profiler.kineto_results.events() if e.device_type().name == "CPU"]
    events.sort(key=lambda event: (event.start_ns(), -event.duration_ns()))
    starts = [event.start_ns() for event in events if event.name() == MARK][-len(marked) :]
    found: dict[Site, Operations] = collections.defaultdict(Operations)
    busy_until = 0
    for event in events:
        name, start = event.name(), event.start_ns()
        is_operator = "::" in name and not name.startswith(("autograd::", "torch::"))
        if start >= starts[0] and (is_operator or name.startswith(COMPILED)):
            here = found[marked[bisect.bisect_right(starts, start) - 1]]
            here.calls[name := name.removeprefix("aten::")] += 1
            here.inclusive[name] += event.duration_ns()
            if is_operator and start >= busy_until:
                busy_until = start + event.duration_ns()
                here.seconds[name] += event.duration_ns() / 1e9
    return found

"""Measuring both sides site by site, in turns."""

import contextlib
import functools
import random
import time
from collections.abc import Callable

import torch

from ...core.devices import synchronize
from ...core.lineup import Lineup
from ...core.side import call_held
from ...core.sites import Site, modules_of
from ..timing.check import Timing
from ..timing.estimates import Estimate
from ..timing.schedule import LONG_CALL
from ..timing.stalls import Usage
from .operator_counts import COMPILED, Marker, Operations, operations_by_site
from .tracer import SiteMeter

FEWEST_ROUNDS, MOST_ROUNDS = 16, 400
PROFILES = 3  # Of which the quickest counts.
Costs = dict[Site, float]


class Metered:
    """One side's work, in its own process."""

    def __init__(self, lineup: Lineup, name: str, timing: Timing, phase: str) -> None:
        self.runner = timing.make_runner(lineup, name, phase)
        self.prepared = self.runner.prepared
        self.modules = modules_of(self.prepared)
        self.by_line = True  # Following lines costs much where Python is the work.
        self.is_opaque = True  # Until it is known to have no compiled part, which would recompile.
        names = [name for found in self.operations().values() for name in found.calls]
        is_compiled = any(name.startswith(COMPILED) for name in names)
        self.is_opaque = is_compiled or self.prepared.backend.name != "eager"

    def facts(self) -> tuple[dict[str, str], bool, bool]:
        classes = {path: type(module).__name__ for path, module in self.modules.items()}
        return classes, self.is_opaque, self.runner.work.call is self.prepared.call

    def clock(self) -> float:
        synchronize(self.prepared.device)
        return time.perf_counter()

    def call(self, tracer: SiteMeter, is_traced: bool = True) -> SiteMeter:
        runner = self.runner
        with runner.entered(), contextlib.ExitStack() as stack:
            for snapshot in filter(None, (runner.state, runner.inputs)):
                snapshot.restore()
            if is_traced and not self.is_opaque:
                stack.enter_context(tracer.tracing(self.modules, self.by_line))
            args = runner.work.arguments()
            tracer.begin()
            runner.work.call(*args)
            tracer.move(Site())
        return tracer

    def measure(self, is_traced: bool, by_line: bool) -> tuple[Costs, Costs]:
        """The seconds at each site, and how many of them are the meter's."""
        clock = time.perf_counter if self.prepared.device.type == "cpu" else self.clock
        self.by_line = by_line
        if self.runner.last_seconds < LONG_CALL:  # The other side has cooled the caches.
            self.call(SiteMeter(clock), is_traced)
        tracer = self.call(SiteMeter(clock), is_traced)
        return tracer.spent, tracer.own_cost()

    def rebuild(self) -> None:
        self.runner.rebuild()

    def page_faults(self) -> Costs:
        runs = [
            self.call(SiteMeter(lambda: Usage.now().page_faults)).spent for _ in range(PROFILES)
        ]
        return sorted(runs, key=lambda run: sum(run.values()))[PROFILES // 2]

    def operations(self) -> dict[Site, Operations]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            self.call(marker := Marker())
        return operations_by_site(profiler, marker.marked)

    def quickest_operations(self) -> dict[Site, Operations]:
        def seconds(found: Operations) -> float:
            return sum(found.seconds.values())

        runs = [self.operations() for _ in range(PROFILES)]
        return {site: min((run[site] for run in runs), key=seconds) for site in list(runs[0])}


class TimedSide:
    def __init__(self, lineup: Lineup, name: str, timing: Timing, phase: str) -> None:
        self.prepared, held = lineup.prepared(name), lineup.hold(name, Metered, timing, phase)
        self.ask = functools.partial(lineup.visit, name, call_held, held)
        self.classes, self.is_opaque, self.is_forward = self.ask(Metered.facts)
        self.start_anew(by_line=True)

    def start_anew(self, by_line: bool) -> None:
        self.by_line, self.wholes = by_line, list[float]()
        self.traced: list[tuple[Costs, Costs]] = []
        self.rounds: list[Costs] = []  # The times less the meter's.

    def measure(self, is_traced: bool) -> None:
        found = self.ask(Metered.measure, is_traced, self.by_line)
        if is_traced:
            self.traced.append(found)
        else:
            self.wholes.append(sum(found[0].values()))


def take_off_cost(sides: list[TimedSide]) -> None:
    """The meter costs more amid real work than in a tight loop, which quick work can show."""
    usual = sum(sum(side.traced[-1][1].values()) for side in sides)
    extras = (
        [sum(spent.values()) - whole for (spent, _), whole in zip(s.traced, s.wholes, strict=True)]
        for s in sides
    )
    extra = Estimate(list(map(sum, zip(*extras, strict=True))))
    factor = extra.mean / usual if extra.interval(0.95)[0] > 0.7 * extra.mean > 0 < usual else 1
    for side in sides:
        side.rounds = [
            {site: seconds - factor * cost[site] for site, seconds in spent.items()}
            for spent, cost in side.traced
        ]


def measure_in_turns(
    sides: list[TimedSide], seconds: float, end: float, is_settled: Callable[[], bool]
) -> None:
    """For these seconds, and then until the end for as long as the answer is in doubt."""
    turns = [functools.partial(s.measure, is_traced) for s in sides for is_traced in (False, True)]
    began, shuffler = time.monotonic(), random.Random()
    for done in range(1, MOST_ROUNDS + 1):
        for turn in shuffler.sample(turns, len(turns)):
            turn()
        now = time.monotonic()
        if done >= 4 and now > end:
            break
        if done >= FEWEST_ROUNDS and now > began + seconds and done % 4 == 0:
            take_off_cost(sides)
            if is_settled() or (done >= 4 * FEWEST_ROUNDS and now > began + 4 * seconds):
                break
        if done % 4 == 0:  # Or where a weight happens to lie would seem to be a place.
            for side in sides:
                side.ask(Metered.rebuild)
    take_off_cost(sides)

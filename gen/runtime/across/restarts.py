"""Timing in blocks that alternate between processes, which start again for each life."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, cast

from ..checks.timing.check import Timing, measure_survivors
from ..checks.timing.findings import Findings
from ..checks.timing.forks import core_for
from ..checks.timing.schedule import SETTLING, UNLIKE, Schedule, Series
from ..checks.timing.stalls import Stalls
from ..core.errors import FAILURES
from ..core.results import Result
from .peer import Peer
from .terms import RESTARTS, Terms
from .variant_across import VariantAcross

FEWEST_RESTARTS = 10
# Unless more is asked for, a ratio is known well enough within this, or a quarter of itself.
NARROW = 0.015

VariantKey = tuple[VariantAcross, str]  # A variant in one environment.


class RemoteRunner:
    def __init__(self, across: VariantAcross, environment: str, phase: str, timing: Timing) -> None:
        self.timing = timing
        self.across, self.environment, self.phase = across, environment, phase
        self.peer = across.peers[environment]
        self.error: BaseException | None = None
        self.warm_in = 0  # Which of the peer's starts.
        self.core: int | None = None
        self.is_fresh = False  # Whether every call gets new inputs.

    def ask(self, request: str, *args: object) -> Any:
        try:
            self.peer.start()
            if self.warm_in != self.peer.starts:
                self.across.sides(self.environment).variant.announce()
                budget = self.timing.effort(self.across.lineup, self.across.variant)[0]
                self.across.ask(
                    self.environment, "warm_up", self.phase, budget / 4, self.core, self.is_fresh
                )
                self.warm_in = self.peer.starts
            return self.across.ask(self.environment, request, *args)
        except FAILURES as error:
            self.error = error
            raise

    @property
    def is_alone(self) -> bool:
        return bool(self.ask("is_alone"))

    def run(self, calls: int) -> float:
        return float(self.ask("run", calls, self.core))

    def rebuild(self) -> None:
        self.ask("rebuild")


def restart_all(peers: list[Peer], restart: int) -> None:
    for peer in peers:
        peer.dismiss()
    for peer in peers:
        peer.stop()
        peer.restart = restart
        peer.start()
    for peer in peers:
        with contextlib.suppress(*FAILURES):  # The next request meets it again.
            peer.ask("load")


@dataclasses.dataclass
class RestartSchedule(Schedule):
    restarts: int = RESTARTS
    over: str = "processes"
    shortest: float = SETTLING  # The other process has just had the core.

    @property
    def runners(self) -> list[RemoteRunner]:
        return [cast(RemoteRunner, one.runner) for one in self.series]

    def stalls(self) -> Stalls:
        one_each = {runner.peer: runner for runner in self.runners}
        own, *peers = Stalls.now(), *(runner.ask("stalls") for runner in one_each.values())
        used = own.used + sum(peer.used for peer in peers)
        return own._replace(queued=sum(peer.queued for peer in peers), used=used)

    def start_anew(self) -> None:
        if done := len(self.lives):
            restart_all(list(dict.fromkeys(runner.peer for runner in self.runners)), done)
        for runner in self.runners:
            runner.core = core_for(done)
        super().start_anew()

    def life_seconds(self, start_seconds: float) -> float:
        """Many short lives tell more than a few long ones, unless a start is costly."""
        usual = self.total / min(self.restarts, RESTARTS)
        return max(usual, min(start_seconds / 2, self.total / FEWEST_RESTARTS))

    def spend(self, end: float) -> None:
        """Starting a process is no part of the budget."""
        for _ in range(min(FEWEST_RESTARTS, self.restarts)):
            self.add_life()

    def most_lives(self) -> int:
        return self.restarts

    def lives_for(self, rounds: int) -> int:
        return min(rounds, self.restarts)

    def is_decided(self) -> bool:
        free = [s for s in self.series if s.baseline and not (s.min_speedup or s.precision)]
        ratios = (one.speedup() for one in free)
        is_narrow = all(r.precision <= max(NARROW, abs(math.log(r.value)) / 4) for r in ratios)
        return is_narrow and super().is_decided() and not self.series[0].is_busy


def findings_for(across: VariantAcross, phase: str) -> Findings:
    def describe(name: str, result: Result) -> None:
        runner = cast(RemoteRunner, found.series[name].runner)
        is_first = name == across.names[0]
        is_judged = across.is_alone and not (is_first and runner.peer.starter.order["checkout"])
        vars(result).update(vars(runner.ask("describe", result, is_judged, is_first)))

    found = Findings(across, phase, describe)
    return found


def time_across(
    timing: Timing, variants: list[VariantAcross], phase: str, terms: Terms
) -> Iterator[Result]:
    """All variants at once, so that they share the restarts."""

    def least_for(across: VariantAcross) -> float | None:
        with contextlib.suppress(*FAILURES):  # It is told as the first environment's.
            if across.is_alone and not terms.min_speedup:
                return across.lineup.options(timing, across.variant).min_speedup
        return terms.min_speedup

    def measure(alive: dict[VariantKey, RemoteRunner]) -> dict[VariantKey, Series]:
        series: dict[VariantKey, Series] = {}
        for (across, name), runner in alive.items():
            base = series.get((across, across.names[0]))
            precision = timing.precision_of(across.lineup, across.variant) if base else None
            # Restarts sample the layout, but not what two installations differ by.
            series[across, name] = Series(runner, least_for(across), precision, UNLIKE, base)
        first = next(iter(alive.values())).across
        budget, repeats = timing.effort(first.lineup, first.variant)
        restarts = terms.most_restarts(any(s.min_speedup or s.precision for s in series.values()))
        RestartSchedule(list(series.values()), budget, restarts=restarts).measure(repeats)
        return series

    restart_all(list(variants[0].peers.values()), 0)
    runners = {
        (across, name): RemoteRunner(across, name, phase, timing)
        for across in variants
        for name in across.names
    }
    findings = {across: findings_for(across, phase) for across in variants}
    for across, name in runners:
        with contextlib.suppress(*FAILURES):  # The warm-up meets it again.
            findings[across].rules.habits[name] = across.ask(name, "habits", phase)
    for (across, _), runner in runners.items():
        runner.is_fresh = findings[across].rules.needs_fresh_inputs
    series = measure_survivors(runners, measure)
    for (across, name), runner in runners.items():
        if not runner.error:
            with contextlib.suppress(*FAILURES):
                findings[across].skipping[name] = runner.ask("skipped_share")
                findings[across].series[name] = series[across, name]
        findings[across].errors[name] = runner.error
    for found in findings.values():
        yield from found.results(timing)

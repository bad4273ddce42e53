"""Timing in blocks that alternate between processes, which start again for each life."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

from ..checks.timing.check import Timing, measure_survivors
from ..checks.timing.findings import Findings
from ..checks.timing.forks import core_for, move_to
from ..checks.timing.ratio_rules import Habits, stalls_among
from ..checks.timing.schedule import LONG_CALL, SETTLING, UNLIKE, Schedule, Series
from ..checks.timing.stalls import Stalls
from ..core.errors import FAILURES
from ..core.lineup import Lineup
from ..core.results import Result
from ..core.side import call_held, stays_in_peer
from .peer import Peer, PeerSide, turn_all_to
from .terms import RESTARTS, Terms

FEWEST_RESTARTS = 10
# Unless more is asked for, a ratio is known well enough within this, or a quarter of itself.
NARROW = 0.015
# Untimed work before each block, as a process wakes with cold caches and parked threads.
WAKING_SECONDS = 3e-4

Entrant = tuple[Lineup, str]  # A variant in one environment.


@stays_in_peer
def habits_on(lineup: Lineup, name: str, timing: Timing, phase: str) -> Habits:
    return Habits.of(timing.make_runner(lineup, name, phase))


@stays_in_peer
def readiness_on(lineup: Lineup, name: str) -> None:
    """Answered once torch and the spec's code have loaded."""


class WarmRunner:
    """In the peer."""

    def __init__(
        self, lineup: Lineup, name: str, timing: Timing, phase: str, core: int | None, fresh: bool
    ) -> None:
        move_to(core)
        self.lineup, self.timing, self.core = lineup, timing, core
        self.runner = timing.make_runner(lineup, name, phase)
        if fresh:
            self.runner.use_fresh_inputs()
        self.runner.rebuild()
        one = Series(self.runner)
        # Briefly, as each life begins with a stretch of solo calls too.
        Schedule([one], timing.effort(lineup, name)[0] / FEWEST_RESTARTS).warm_up(one)
        self.seconds = max(one.cost, one.seconds)

    def run(self, calls: int, core: int | None) -> float:
        move_to(core)
        if self.seconds < LONG_CALL:
            self.runner.run(1 + int(WAKING_SECONDS / self.seconds))
        return self.runner.run(calls)

    def rebuild(self) -> None:
        self.runner.rebuild()

    def is_alone(self) -> bool:
        return self.runner.is_alone

    def skipped_share(self) -> float:
        return self.runner.skipped_share()

    def described(self, result: Result) -> Result:
        self.timing.describe(self.lineup, self.runner, result)
        return result


class RemoteRunner:
    def __init__(self, lineup: Lineup, name: str, phase: str, timing: Timing) -> None:
        self.lineup, self.name, self.phase, self.timing = lineup, name, phase, timing
        self.peer = cast(PeerSide, lineup.side(name)).peer
        self.error: BaseException | None = None
        self.warm_in = 0  # Which of the peer's turns.
        self.core: int | None = None
        self.is_fresh = False  # Whether every call gets new inputs.

    def ask(self, method: Callable[..., Any], *args: object) -> Any:
        try:
            self.peer.start()
            if self.warm_in != self.peer.turns:
                how = self.timing, self.phase, self.core, self.is_fresh
                self.held = self.lineup.hold(self.name, WarmRunner, *how)
                self.warm_in = self.peer.turns
            return self.lineup.visit(self.name, call_held, self.held, method, *args)
        except FAILURES as error:
            self.error = error
            raise

    @property
    def is_alone(self) -> bool:
        return bool(self.ask(WarmRunner.is_alone))

    def run(self, calls: int) -> float:
        return float(self.ask(WarmRunner.run, calls, self.core))

    def rebuild(self) -> None:
        self.ask(WarmRunner.rebuild)


def restart_all(runners: list[RemoteRunner], restart: int) -> None:
    peers = {runner.peer: runner for runner in runners}
    turn_all_to(peers, restart)
    for runner in peers.values():
        with contextlib.suppress(*FAILURES):  # The next request meets it again.
            runner.lineup.visit(runner.name, readiness_on)


@contextlib.contextmanager
def being_timed(peers: set[Peer]) -> Iterator[None]:
    for peer in peers:
        peer.is_timed = True
    try:
        yield
    finally:
        for peer in peers:
            peer.is_timed = False


@dataclasses.dataclass
class RestartSchedule(Schedule):
    restarts: int = RESTARTS
    over: str = "processes"
    shortest: float = SETTLING  # The other process has just had the core.

    @property
    def runners(self) -> list[RemoteRunner]:
        return [cast(RemoteRunner, one.runner) for one in self.series]

    def stalls(self) -> Stalls:
        for runner in (one_each := {runner.peer: runner for runner in self.runners}.values()):
            runner.ask(WarmRunner.is_alone)  # A peer that has died is then its runner's error.
        return stalls_among((runner.lineup, runner.name) for runner in one_each)

    def start_anew(self) -> None:
        if done := len(self.lives):
            restart_all(self.runners, done)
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
        """Unless something is asked for, no more than later cases can use again."""
        if any(one.min_speedup or one.precision for one in self.series):
            return self.restarts
        return int(min(self.restarts, *(runner.peer.room - 1 for runner in self.runners)))

    def lives_for(self, rounds: int) -> int:
        return min(rounds, self.restarts)

    def is_decided(self) -> bool:
        free = [s for s in self.series if s.baseline and not (s.min_speedup or s.precision)]
        ratios = (one.speedup() for one in free)
        is_narrow = all(r.precision <= max(NARROW, abs(math.log(r.value)) / 4) for r in ratios)
        return is_narrow and super().is_decided() and not self.series[0].is_busy


def findings_for(lineup: Lineup, phase: str) -> Findings:
    def describe(name: str, result: Result) -> None:
        runner = cast(RemoteRunner, found.series[name].runner)
        own = dataclasses.replace(result, variant=lineup.stand_in(name))
        vars(result).update(vars(runner.ask(WarmRunner.described, own)), variant=name)

    found = Findings(lineup, phase, describe)
    return found


def time_across(
    timing: Timing, lineups: list[Lineup], phase: str, terms: Terms
) -> Iterator[tuple[Lineup, Result]]:
    """All variants at once, so that they share the restarts."""

    def measure(alive: dict[Entrant, RemoteRunner]) -> dict[Entrant, Series]:
        series: dict[Entrant, Series] = {}
        for (lineup, name), runner in alive.items():
            base = series.get((lineup, lineup.baseline))
            precision = timing.precision_of(lineup, name) if base else None
            least = terms.min_speedup or lineup.options(timing, name).min_speedup
            # Restarts sample the layout, but not what two installations differ by.
            series[lineup, name] = Series(runner, least, precision, UNLIKE, base)
        budget, repeats = timing.effort(*next(iter(alive)))
        restarts = terms.most_restarts(any(s.min_speedup or s.precision for s in series.values()))
        RestartSchedule(list(series.values()), budget, restarts=restarts).measure(repeats)
        return series

    entrants = [(lineup, name) for lineup in lineups for name in lineup.names]
    runners = {entrant: RemoteRunner(*entrant, phase, timing) for entrant in entrants}
    findings = {lineup: findings_for(lineup, phase) for lineup in lineups}
    restart_all(list(runners.values()), 0)
    with being_timed({runner.peer for runner in runners.values()}):
        for (lineup, name), runner in runners.items():
            try:
                findings[lineup].rules.habits[name] = lineup.visit(name, habits_on, timing, phase)
                lineup.options(timing, name)
            except FAILURES as error:
                runner.error = error
        for (lineup, _), runner in runners.items():
            runner.is_fresh = findings[lineup].rules.needs_fresh_inputs
        series = measure_survivors(runners, measure)
    for (lineup, name), runner in runners.items():
        if not runner.error:
            with contextlib.suppress(*FAILURES):
                findings[lineup].skipping[name] = runner.ask(WarmRunner.skipped_share)
                findings[lineup].series[name] = series[lineup, name]
        findings[lineup].errors[name] = runner.error
    for lineup, found in findings.items():
        yield from ((lineup, result) for result in found.results(timing))

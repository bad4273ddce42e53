"""Timing in blocks that alternate between processes, whose restarts are the rebuilds."""

import contextlib
import dataclasses
import math
import os
import random
from collections.abc import Iterator
from typing import Any, cast

from ..checks.timing.check import Timing, measure_survivors
from ..checks.timing.findings import Findings
from ..checks.timing.ratios import MIN_REBUILDS, SURE, Speedup
from ..checks.timing.schedule import SETTLING, Schedule, Series, typical
from ..core.errors import FAILURES
from ..core.results import Result
from .crowding import PeerMonitor, Stalls
from .peer import Peer
from .terms import RESTARTS, Terms
from .variant_across import VariantAcross

# What two installations may differ by through all restarts, and two processes without.
INSTALLATION_BIAS, PROCESS_BIAS = math.log(1.005), math.log(1.05)
# With fewer processes, timing never stops early.
FEWEST_RESTARTS = 8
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
        self.solos: list[float] = []  # Its time alone, in each process.

    def ask(self, request: str, *args: object) -> Any:
        try:
            self.peer.start()
            if self.warm_in != self.peer.starts:
                self.across.sides(self.environment).variant.announce()
                budget = self.timing.effort(self.across.lineup, self.across.variant)[0]
                solo = self.across.ask(
                    self.environment, "warm_up", self.phase, budget / 4, self.core, self.is_fresh
                )
                self.solos.append(solo)
                self.warm_in = self.peer.starts
            return self.across.ask(self.environment, request, *args)
        except FAILURES as error:
            self.error = error
            raise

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


def move_all(runners: list[RemoteRunner]) -> None:
    """To fresh memory, and to one core."""
    cores = getattr(os, "sched_getaffinity", lambda pid: [None])(0)
    shuffler = random.Random()  # The module's own generator is seeded for each case.
    core = shuffler.choice(list(cores))
    for runner in shuffler.sample(runners, len(runners)):
        runner.core = core
        runner.rebuild()


@dataclasses.dataclass
class RestartSchedule(Schedule):
    restarts: int = MIN_REBUILDS
    block: float = SETTLING  # The other process has just had the core.
    monitor: PeerMonitor = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.monitor = PeerMonitor(self.ask_peers)

    def ask_peers(self) -> list[Stalls]:
        one_each = {runner.peer: runner for runner in self.runners}
        return [runner.ask("stalls") for runner in one_each.values()]

    @property
    def runners(self) -> list[RemoteRunner]:
        return [cast(RemoteRunner, one.runner) for one in self.series]

    def rebuild(self) -> None:
        if done := len(self.series[0].rebuilds):
            self.monitor.look()
            restart_all(list(dict.fromkeys(runner.peer for runner in self.runners)), done)
            move_all(self.runners)
        self.begin_rounds()

    def rebuilds_in(self, rounds: int) -> int:
        return min(rounds, self.restarts)

    def is_settled(self) -> bool:
        self.monitor.look()
        if self.monitor.is_busy() or len(chosen := self.trusted()) < FEWEST_RESTARTS:
            return False
        firsts: dict[VariantAcross, Series] = {}
        for runner, one in zip(self.runners, self.series, strict=True):
            first = firsts.setdefault(runner.across, one)
            found = Speedup.of(
                first.among(chosen), one.among(chosen), INSTALLATION_BIAS if one.min_speedup else 0
            )
            if one.min_speedup and one is not first:
                is_known = found.half_width(SURE) < abs(math.log(found.value / one.min_speedup))
            else:
                is_known = found.half_width(0.95) <= max(NARROW, abs(math.log(found.value)) / 4)
            if not is_known:
                return False
        return True

    def keep_trusted(self) -> None:
        """Pairing disturbs the work only if it does in most processes; else the machine did."""
        self.monitor.look()
        chosen, count = self.trusted(), len(self.monitor.spans)
        super().keep_trusted()
        for runner, one in zip(self.runners, self.series, strict=True):
            lives = zip(one.rebuilds, (runner.solos[k - count] for k in chosen), strict=True)
            one.solo = typical(one.samples) / typical([typical(own) / solo for own, solo in lives])

    def spend(self, seconds: float) -> None:
        """Starting a process is no part of the budget."""
        for _ in range(self.restarts):
            began = self.clock()
            self.rebuild()
            # Many short lives tell more than a few long ones, unless a start is costly.
            life = min((self.clock() - began) / 2, seconds / FEWEST_RESTARTS)
            end = self.clock() + max(life, seconds / min(self.restarts, RESTARTS))
            self.record()
            self.record()
            self.record_until(end)
            if self.is_settled():
                return


def findings_for(across: VariantAcross, phase: str) -> Findings:
    def bias(name: str) -> float:
        has_restarts = len(found.series[name].rebuilds) >= MIN_REBUILDS
        return INSTALLATION_BIAS if has_restarts else PROCESS_BIAS

    def describe(name: str, result: Result) -> None:
        runner = cast(RemoteRunner, found.series[name].runner)
        is_first = name == across.names[0]
        is_judged = across.is_alone and not (is_first and runner.peer.starter.order["checkout"])
        vars(result).update(vars(runner.ask("describe", result, is_judged, is_first)))

    found = Findings(across, phase, bias, describe)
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
        series = {key: Series(runner, least_for(key[0])) for key, runner in alive.items()}
        move_all(list(alive.values()))
        first = next(iter(alive.values())).across
        budget, repeats = timing.effort(first.lineup, first.variant)
        restarts = terms.most_restarts(any(one.min_speedup for one in series.values()))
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

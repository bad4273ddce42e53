"""Timing in pairs: short blocks of each variant in random order. Needs no torch."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .machine_state import Chosen, LoadMonitor, MachineState
from .ratios import MIN_REBUILDS, SUSPECT, Speedup, Times

# Short, so that most blocks fall between two of the system's timer interrupts.
SHORTEST_BLOCK = 1e-4
# After unlike work, this much passes until the caches and predictors are as in a loop.
SETTLING = 1.5e-3
MAX_REBUILDS = 40
# Up to these seconds each, the least number of rebuilds is made whatever the budget.
QUICK_REBUILD = 0.1
# With fewer, a spread that is small by luck would stop it too often.
EARLIEST_STOP = 16
# Paired times above this multiple of the solo time mean that a neighbour interferes.
DISTURBED = 1.1
# Variants whose times are within this factor get the same number of calls in a block.
ALIKE = 2.5
# A longer call hardly notices that other work has cooled the caches.
LONG_CALL = 0.02


class Runner(Protocol):
    def run(self, calls: int) -> float:
        """Make the calls, and give the seconds that they took."""

    def rebuild(self) -> None:
        """Move to fresh memory."""


def typical(times: Sequence[float]) -> float:
    """The lower quartile, which bursts of other load leave alone."""
    return sorted(times)[len(times) // 4]


@dataclass
class Series:
    runner: Runner
    min_speedup: float | None = None
    calls: int = 1  # In a block.
    seconds: float = 0  # Of one call.
    cost: float = math.inf  # Of one call with the untimed work around it.
    solo: float = 0
    timed_calls: int = 0
    machine_state: MachineState = field(default_factory=MachineState)
    rebuilds: list[list[float]] = field(default_factory=list)

    @property
    def samples(self) -> list[float]:
        return [seconds for rounds in self.rebuilds for seconds in rounds]

    @property
    def disturbance(self) -> float:
        return typical(self.samples) / self.solo

    def among(self, chosen: Chosen) -> list[Times]:
        return [[self.rebuilds[k][index] for index in rounds] for k, rounds in chosen.items()]

    def fit(self, block: float) -> None:
        self.calls = max(1, round(block / max(self.seconds, self.cost / 20)))


@dataclass
class Schedule:
    series: list[Series]
    budget: float  # Seconds for each variant.
    clock: Callable[[], float] = time.perf_counter
    shuffler: random.Random = field(default_factory=random.Random)
    is_unlike: bool = False  # Then each evicts the other's data and code.
    lead_in: bool = False  # Whether an untimed block goes before each timed one.
    block: float = SHORTEST_BLOCK  # The least that a block lasts.
    monitor: LoadMonitor = field(default_factory=LoadMonitor)

    def stretch(self, one: Series) -> float:
        """Run one variant alone, and give its time once the others have faded."""
        times: list[float] = []
        end = self.clock() + self.budget / 25
        while not times or self.clock() < end:
            began = self.clock()
            one.seconds = one.runner.run(one.calls) / one.calls
            one.cost = min(one.cost, (self.clock() - began) / one.calls)
            times.append(one.seconds)
            one.fit(self.block)
        return typical(times[len(times) // 2 :])

    def warm_up(self, one: Series) -> None:
        """Until a stretch is no faster than the one before it."""
        end = self.clock() + self.budget
        one.solo = self.stretch(one)
        while self.clock() < end:
            before, one.solo = one.solo, min(one.solo, self.stretch(one))
            if one.solo > 0.97 * before:
                break
        one.seconds = one.solo

    def fit_blocks(self) -> float:
        """Gives how long they last. Each starts cold, so unlike counts would favour one."""
        slowest = max(one.seconds for one in self.series)
        block = max(self.block, min(slowest / 4, self.budget / 50))
        for index, one in enumerate(self.series):
            one.fit(block)
            counts = (other.calls for other in self.series[:index])
            alike = (n for n in counts if 1 / ALIKE < n / one.calls < ALIKE)
            one.calls = next(alike, one.calls)
        return block

    def round(self, calls: int | None = None, in_turn: bool = False) -> list[float]:
        times, order = [0.0] * len(self.series), range(len(self.series))
        for index in order if in_turn else self.shuffler.sample(order, len(order)):
            one = self.series[index]
            if self.lead_in and one.seconds < LONG_CALL:
                one.runner.run(one.calls)
            times[index] = one.runner.run(calls or one.calls) / (calls or one.calls)
        return times

    def is_disturbed(self) -> bool:
        """Whether a variant is slower in rounds than alone, both before and after them."""
        longest = max(self.fit_blocks(), *(one.seconds for one in self.series))
        rounds = max(2, min(20, int(self.budget / 50 / longest)))
        # In random order, the blocks that follow their own kind would hide it.
        times = zip(*(self.round(in_turn=True) for _ in range(rounds)), strict=True)
        for paired, one in zip(map(typical, times), self.series, strict=True):
            if paired > DISTURBED * one.solo:
                one.seconds = one.solo = self.stretch(one)
                if paired > DISTURBED * one.solo:
                    return True
        return False

    def size_blocks(self) -> None:
        """Lengthen the blocks until paired times agree with solo times."""
        longest, times = self.budget / 50, [one.seconds for one in self.series]
        self.is_unlike |= max(times) > ALIKE * min(times)
        if self.is_unlike:
            self.lead_in, self.block = True, max(self.block, min(SETTLING, longest))
        while (block := self.fit_blocks()) < longest and len(self.series) > 1:
            # A burst of load looks like a neighbour, and long blocks cost much precision.
            if not all(self.is_disturbed() for _ in range(3)):
                break
            self.block = min(block * 4, longest) if self.lead_in else self.block
            self.lead_in = True
        self.fit_blocks()

    def begin_rounds(self) -> None:
        """With blocks that fit the times so far: the warm-up may have met a burst of load."""
        for one in self.series:
            if recent := [t for rounds in one.rebuilds[-3:] for t in rounds]:
                one.seconds = typical(recent)
            one.rebuilds.append([])
        if self.is_unlike:
            self.monitor.seek_calm()
        self.monitor.begin()
        self.fit_blocks()

    def rebuild(self) -> None:
        for one in self.shuffler.sample(self.series, len(self.series)):
            one.runner.rebuild()
        self.begin_rounds()
        self.round()

    def record(self, calls: int | None = None) -> None:
        for one, seconds in zip(self.series, self.round(calls), strict=True):
            one.rebuilds[-1].append(seconds)
            one.timed_calls += calls or one.calls
        self.monitor.tick(self.is_unlike)

    def record_until(self, end: float) -> None:
        while self.clock() < end:
            self.record()

    def speedups(self, chosen: Chosen) -> list[Speedup]:
        first, *others = (one.among(chosen) for one in self.series)
        if not others:
            # Against a constant, which shows how well its own time is known.
            constant = [[2 * self.series[0].seconds] * len(rounds) for rounds in first]
            return [Speedup.of(constant, first)]
        return [Speedup.of(first, own) for own in others]

    def lacks_calm(self) -> bool:
        """A slow core holds up like work alike, and so leaves its ratio."""
        return self.is_unlike and sum(map(len, self.monitor.calm().values())) < EARLIEST_STOP

    def trusted(self) -> Chosen:
        free = self.monitor.free()
        if not self.is_unlike or self.lacks_calm():
            return free
        # The few calm rounds could miss a cost that comes only now and then.
        is_even = not any(found.is_uneven or found.gap > SUSPECT for found in self.speedups(free))
        return self.monitor.calm() if is_even else free

    def is_settled(self) -> bool:
        if self.lacks_calm() or len(chosen := self.trusted()) < EARLIEST_STOP:
            return False
        wishes = [one.min_speedup for one in self.series[1:]] or [None]
        return all(map(Speedup.is_tight, self.speedups(chosen), wishes))

    def wait_for_calm(self, end: float) -> None:
        """In short rebuilds, so that a brief calm holds several."""
        can_rebuild = self.is_unlike and len(self.series[0].rebuilds) >= MIN_REBUILDS
        while self.clock() < end:
            if not (self.lacks_calm() or (can_rebuild and len(self.monitor.calm()) < MIN_REBUILDS)):
                return
            if can_rebuild:
                self.rebuild()
            self.record()
            self.record_until(min(self.clock() + self.budget / 50, end))

    def keep_trusted(self) -> None:
        machine_state = self.monitor.machine_state(chosen := self.trusted())
        for one in self.series:
            one.rebuilds, one.machine_state = one.among(chosen), machine_state

    def only_rounds(self, end: float) -> None:
        if not self.series[0].rebuilds:
            self.begin_rounds()
        while self.clock() < end or len(self.series[0].samples) < 4:
            self.record()

    def spend(self, seconds: float) -> None:
        """As many rebuilds as leave most of the time to the rounds."""
        end, cheapest = self.clock() + seconds, math.inf
        too_slow = max(QUICK_REBUILD, seconds / MIN_REBUILDS)
        one_round = sum(max(one.cost, one.seconds) * one.calls for one in self.series)
        if 2 * one_round > too_slow:
            return self.only_rounds(end)
        for done in range(1, MAX_REBUILDS + 1):
            began = self.clock()
            self.rebuild()
            self.record()
            # The cheapest so far, as any one of them may have met a burst of load.
            cheapest = min(cheapest, self.clock() - began)
            if cheapest > too_slow and (done > 1 or self.clock() > end):
                return self.only_rounds(end)
            affordable = seconds / cheapest
            count = max(affordable / 6, min(affordable / 2, 12), MIN_REBUILDS)
            count = min(count if done > 1 else MAX_REBUILDS, MAX_REBUILDS)
            share = max(seconds / count - cheapest, cheapest / 2)
            self.record_until(min(self.clock() + share, end))
            if done >= MIN_REBUILDS and self.clock() + cheapest > end:
                return
            if done >= EARLIEST_STOP and self.is_settled():
                return

    def rebuilds_in(self, rounds: int) -> int:
        return min(rounds // 2, MAX_REBUILDS) if rounds >= 2 * MIN_REBUILDS else 1

    def repeat(self, repeats: int) -> None:
        """Exactly this many timed calls of each variant."""
        rounds = max(min(repeats, 20), repeats // max(one.calls for one in self.series))
        count = self.rebuilds_in(rounds)
        for done in range(rounds):
            if len(self.series[0].rebuilds) <= done * count // rounds:
                self.rebuild()
            self.record(repeats // rounds + (done < repeats % rounds))

    def measure(self, repeats: int | None = None) -> None:
        began, total = self.clock(), self.budget * len(self.series)
        for one in self.series:
            self.warm_up(one)
        self.size_blocks()
        if repeats:
            self.repeat(repeats)
        else:
            self.spend(max(total / 2, total - (self.clock() - began)))
            self.wait_for_calm(began + 2 * total)
        self.keep_trusted()
        for one in self.series:
            # The machine may have slowed since the first stretch, so ask again.
            if len(self.series) > 1 and one.disturbance > DISTURBED:
                one.solo = max(one.solo, self.stretch(one))

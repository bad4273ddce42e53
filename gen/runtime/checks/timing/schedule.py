"""Timing in pairs: short blocks of each variant in random order. Needs no torch."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .ratios import STRETCHES, Speedup, Times
from .stalls import Stalls, crowded_among, machine_pace

# Short, so that most blocks fall between two of the system's timer interrupts.
SHORTEST_BLOCK = 1e-4
# After unlike work, this much passes until the caches and predictors are as in a loop.
SETTLING = 1.5e-3
UNLIKE = 0.1
LIVES = 15  # In the budget.
# Up to these seconds, a life starts anew whatever the budget.
QUICK_START = 0.1
# While a gate or a precision is open, the lives grow by the one factor, up to the other.
GROWTH, PATIENCE = 1.5, 5
# Paired times above this multiple of the solo time mean that a neighbour interferes.
DISTURBED = 1.1
# Variants whose times are within this factor get the same number of calls in a block.
ALIKE = 2.5
# A longer call hardly notices that other work has cooled the caches.
LONG_CALL = 0.02


class Runner(Protocol):
    @property
    def is_alone(self) -> bool:
        """Whether its work stays on the calling thread."""

    def run(self, calls: int) -> float:
        """Make the calls, and give the seconds that they took."""

    def rebuild(self) -> None:
        """Move to fresh memory."""


@dataclass
class Life:
    """What is measured in one process, with one placement in memory. By variant."""

    solos: list[Times] = field(default_factory=list)
    paired: list[Times] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    start_seconds: float = 0
    stalls: Stalls = field(default_factory=Stalls)
    pace: float = 0


def quickest_start(lives: list[Life]) -> float:
    """Any one of them may have met a burst of load, or been the first to do something."""
    return min(life.start_seconds for life in lives) if len(lives) > 1 else 0


@dataclass
class Series:
    runner: Runner
    min_speedup: float | None = None
    precision: float | None = None
    unlikeness: float = 0  # To its baseline.
    baseline: "Series | None" = None
    calls: int = 1  # In a block.
    seconds: float = 0  # Of one call.
    cost: float = math.inf  # Of one call with the untimed work around it.
    # The rest is of the lives that count.
    samples: Times = field(default_factory=list)
    solos: Times = field(default_factory=list)
    disturbance: float = 1
    timed_calls: int = 0
    lives: int = 0
    over: str = "rounds"
    pace: float = 0
    is_busy: bool = False

    @property
    def is_timed_apart(self) -> bool:
        """A neighbour slows one of the pair more than the other, so only solo times will do."""
        both = self.disturbance, (self.baseline or self).disturbance
        return max(both) > DISTURBED * max(1, min(both))

    def speedup(self) -> Speedup:
        """A lone one's is against a constant, and shows how well its own time is known."""
        unlikeness = 1 if self.over == "rounds" else self.unlikeness
        if not self.baseline:
            return Speedup.of(
                [statistics.median(self.samples)] * len(self.samples), self.samples, 0
            )
        if self.is_timed_apart:
            return Speedup.of(self.baseline.solos, self.solos, 1)
        return Speedup.of(self.baseline.samples, self.samples, unlikeness)

    def is_decided(self) -> bool:
        if not (self.precision or (self.baseline and self.min_speedup)):
            return True
        found = self.speedup()
        is_clear = not (self.baseline and self.min_speedup) or found.is_clear_of(self.min_speedup)
        return is_clear and found.precision <= (self.precision or math.inf) and not self.is_busy

    def fit(self, block: float) -> None:
        self.calls = max(1, round(block / max(self.seconds, self.cost / 20)))


@dataclass
class Schedule:
    """Each life starts with a rebuild. Subclasses give it a process of its own."""

    series: list[Series]
    budget: float  # Seconds for each variant.
    clock: Callable[[], float] = time.perf_counter
    shuffler: random.Random = field(default_factory=random.Random)
    over: str = "rebuilds"
    shortest: float = SHORTEST_BLOCK
    block: float = SHORTEST_BLOCK  # The least that a block of this work lasts.
    lead_in: bool = False  # Whether an untimed block goes before each timed one.
    lives: list[Life] = field(default_factory=list)

    @property
    def total(self) -> float:
        return self.budget * len(self.series)

    def shuffled(self) -> list[int]:
        return self.shuffler.sample(range(len(self.series)), len(self.series))

    def solo(self, one: Series, seconds: float) -> Times:
        """Run one variant alone, and give its times once the others have faded."""
        times: Times = []
        end = self.clock() + seconds
        while not times or self.clock() < end:
            began = self.clock()
            one.seconds = one.runner.run(one.calls) / one.calls
            one.cost = min(one.cost, (self.clock() - began) / one.calls)
            times.append(one.seconds)
            one.fit(self.block)
        one.seconds = statistics.median(times := times[len(times) // 2 :])
        return times

    def warm_up(self, one: Series) -> None:
        """Until a stretch is no faster than the one before it."""
        end, before = self.clock() + self.budget, math.inf
        while self.solo(one, self.budget / 25) and one.seconds < 0.97 * before:
            before = one.seconds
            if self.clock() > end:
                break

    def fit_blocks(self) -> None:
        """Each starts cold, so unlike counts would favour one."""
        times = [one.seconds for one in self.series]
        is_unlike = any(one.unlikeness > UNLIKE for one in self.series)
        self.lead_in = is_unlike or max(times) > ALIKE * min(times)
        longer = SETTLING if self.lead_in or len(times) == 1 else 0
        self.block = max(self.shortest, min(longer, self.budget / 50))
        block = max(self.block, min(max(times) / 4, self.budget / 50))
        for index, one in enumerate(self.series):
            one.fit(block)
            counts = (other.calls for other in self.series[:index])
            one.calls = next((n for n in counts if 1 / ALIKE < n / one.calls < ALIKE), one.calls)

    def round(self, life: Life, calls: int | None) -> None:
        for index in self.shuffled():
            one = self.series[index]
            if self.lead_in and one.seconds < LONG_CALL:
                # Of any length, or a cost that comes in step with the rounds could always fall here.
                one.runner.run(self.shuffler.randint(one.calls, one.calls * 3 // 2 + 1))
            life.paired[index].append(one.runner.run(count := calls or one.calls) / count)
            life.calls[index] += count

    def start_anew(self) -> None:
        for index in self.shuffled():
            self.series[index].runner.rebuild()

    def stalls(self) -> Stalls:
        return Stalls()

    def life_seconds(self, start_seconds: float) -> float:
        """Most of the time goes to the rounds."""
        return max(self.total / LIVES, start_seconds)

    def live(self, rounds: Sequence[int]) -> Life:
        """For its share of the time, or for rounds of so many calls."""
        count, began = len(self.series), self.clock()
        life = Life([[] for _ in self.series], [[] for _ in self.series], [0] * count)
        if is_new := self.over != "rounds":
            self.start_anew()
            life.start_seconds = self.clock() - began
        seconds = 0 if rounds else self.life_seconds(quickest_start([*self.lives, life]))
        end = self.clock() + seconds
        for index in self.shuffled() if is_new else ():
            life.solos[index] = self.solo(self.series[index], seconds / count / 4)
        self.fit_blocks()
        before = self.stalls()
        for calls in rounds:
            self.round(life, calls)
        while not life.calls[0] or (not rounds and self.clock() < end):
            self.round(life, None)
        life.stalls, life.pace = self.stalls().since(before), machine_pace()
        return life

    def add_life(self, rounds: Sequence[int] = ()) -> None:
        self.lives.append(self.live(rounds))

    def give_up_slow_starts(self) -> None:
        blocks = sum(max(one.cost, one.seconds) * one.calls for one in self.series)
        if quickest_start(self.lives) + 2 * blocks > max(QUICK_START, self.total / STRETCHES):
            self.over = "rounds"

    def gather(self) -> None:
        """Leaves out the lives in which work on several threads had to share its cores."""
        is_alone = all(one.runner.is_alone for one in self.series)
        crowded = crowded_among([] if is_alone else [life.stalls for life in self.lives])
        lives = [life for number, life in enumerate(self.lives) if number not in crowded]
        is_busy = len(lives) < min(STRETCHES, len(self.lives) / 2)
        lives, median = self.lives if is_busy else lives, statistics.median
        for index, one in enumerate(self.series):
            one.samples = [seconds for life in lives for seconds in life.paired[index]]
            whole = [(life.paired[index], life.solos[index]) for life in lives if life.solos[index]]
            one.solos = [statistics.fmean(solo) for _, solo in whole]
            if len(whole) >= STRETCHES:  # The lower quartile, as the machine's pace moves too.
                slowed = sorted(median(paired) / median(solo) for paired, solo in whole)
                one.disturbance = slowed[len(slowed) // 4]
            one.timed_calls = sum(life.calls[index] for life in self.lives)
            one.lives, one.over = 1 if self.over == "rounds" else len(lives), self.over
            one.pace, one.is_busy = median(life.pace for life in lives), is_busy

    def spend(self, end: float) -> None:
        while len(self.lives) < STRETCHES or self.clock() + self.total / LIVES / 2 < end:
            self.give_up_slow_starts()
            self.add_life()

    def most_lives(self) -> int:
        return PATIENCE * len(self.lives)

    def is_decided(self) -> bool:
        return all(one.is_decided() for one in self.series)

    def go_on(self) -> None:
        """It looks seldom, or a spread that is small by luck would stop it too often."""
        most = self.most_lives()
        while len(self.lives) < most and not self.is_decided():
            for _ in range(len(self.lives), min(math.ceil(GROWTH * len(self.lives)), most)):
                self.add_life()
            self.gather()

    def lives_for(self, rounds: int) -> int:
        self.give_up_slow_starts()
        return min(rounds // 2, LIVES)

    def repeat(self, repeats: int) -> None:
        """Exactly this many timed calls of each variant."""
        rounds = max(min(repeats, 20), repeats // max(one.calls for one in self.series))
        calls = (repeats // rounds + (done < repeats % rounds) for done in range(rounds))
        if (count := self.lives_for(rounds)) < STRETCHES:
            count, self.over = 1, "rounds"
        for done in range(count):
            self.add_life(list(itertools.islice(calls, (rounds + done) // count)))

    def measure(self, repeats: int | None = None) -> None:
        began = self.clock()
        for one in self.series:
            self.warm_up(one)
        self.fit_blocks()
        if repeats:
            self.repeat(repeats)
        else:
            self.spend(max(began + self.total, self.clock() + self.total / 2))
        self.gather()
        if not repeats:
            self.go_on()

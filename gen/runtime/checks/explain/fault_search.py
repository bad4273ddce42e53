"""Finding where an error is made: the first value that, once mended, lets the rest agree."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ...core.draw import Draw
from ...core.errors import FAILURES, Limit
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...judge.evidence import Evidence
from ...judge.verdict import judge_leaf
from ...judge.yardstick import MOST_ERROR, tolerance_of
from ..equivalence.noise import Noise
from ..equivalence.observation import Observation
from ..equivalence.referee import Referee
from ..equivalence.reference import Reference, Trial
from .followers import (
    AligningRecorder,
    Pattern,
    Substituter,
    ancestry,
    origins_of,
    unlikeness,
)
from .subject import Subject
from .tape import Entry, EntryKey, Stored, Tape, Taped

ALIKE_VALUES = 0.6  # In `unlikeness`. Unrelated values have 1.2, or 0.8 if they are positive.
MOST_TRIES = 16  # For one place.
NOISY_RUNS = 3
TIGHTER = 32  # Takes the usual tolerance to a few last digits, as a weight's update needs.


@dataclass
class Culprit:
    """A region of each side, from values that they share to the first that they should."""

    ours: list[Entry]
    theirs: list[Entry]

    @property
    def end(self) -> Entry:
        return self.ours[-1]


@dataclass
class Attempt:
    run: AligningRecorder
    seen: Observation

    def __post_init__(self) -> None:
        """What is lost leads to a wrong result through wrong values alone."""
        run, baseline = self.run, self.run.baseline
        ends = [entry for entry in run.ends if entry.sample is not None and not entry.value]
        lost = ancestry(ends, lambda entry: not entry.value)
        self.ours = [entry for entry in run.entries if entry in lost]
        ends = [entry for entry in baseline.ends if entry.value and not run.has(entry)]
        lost = ancestry(ends, lambda entry: not run.has(entry))
        self.theirs = [entry for entry in baseline.entries if entry in lost]

    def culprit(self, ours: Entry, theirs: Entry) -> Culprit:
        run = self.run
        regions = ancestry([ours], lambda entry: not entry.value)
        before = itertools.takewhile(lambda entry: entry is not ours, run.entries)
        given = None if any(entry.value is theirs.value for entry in before) else theirs.value
        regions |= ancestry([theirs], lambda entry: entry.value is given or not run.has(entry))
        return Culprit(
            [entry for entry in run.entries if entry in regions],
            [entry for entry in run.baseline.entries if entry in regions],
        )

    def pairs(self) -> Iterator[tuple[Entry, Entry]]:
        """What may stand for each of the baseline's lost values, from the first: by name, else
        by value."""
        by_key, lost = {entry.key: entry for entry in self.run.entries}, set(self.ours)
        for value in dict.fromkeys(entry.value for entry in self.theirs if entry.value):
            holders = [entry for entry in self.theirs if entry.value is value]
            found: dict[object, tuple[Entry, Entry]] = {}
            for theirs in holders:
                ours = by_key.get(theirs.key)
                if ours and ours.sample is not None and ours.value is not value:
                    if ours.is_border or (ours in lost and ours.count == theirs.count):
                        found.setdefault((ours.shape, *ours.sample.tolist()), (ours, theirs))
            first = holders[0]
            ours = min(self.ours, key=lambda entry: unlikeness(entry, first), default=None)
            if ours and ours.sample is not None and unlikeness(ours, first) < ALIKE_VALUES:
                if min(self.theirs, key=lambda entry: unlikeness(ours, entry)).value is value:
                    found.setdefault((ours.shape, *ours.sample.tolist()), (ours, first))
            yield from (
                pair
                for pair in found.values()
                if bool(pair[0].weight) == bool(pair[1].weight) or pair[0].is_border
            )


def noisy_values(
    lineup: Lineup,
    name: str,
    trial: Trial,
    draw: Draw,
    runner: Prepared,
    noise: tuple[int, float],
    taped: Taped,
    given: set[EntryKey],
    ends: set[EntryKey],
) -> dict[EntryKey, Stored]:
    run = Substituter(taped, {key: taped.by_key[key] for key in given}, ends)

    @contextlib.contextmanager
    def watching() -> Iterator[None]:
        with Noise(*noise).watching(), run.watching(runner):
            yield

    Reference(lineup, name, trial, draw).watched(runner, watching)
    return {entry.key: entry.own for entry in run.entries if entry.own}


@dataclass
class FaultSearch:
    subject: Subject
    tape: Tape
    end: float
    chosen: dict[EntryKey, Entry] = field(default_factory=dict)
    patterns: list[Pattern] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    is_tight: bool = False
    is_confirmed: bool = False

    def __post_init__(self) -> None:
        subject, rule = self.subject, self.subject.rule
        self.baseline = subject.taped(self.tape)
        self.rounding = 0 if rule.bitwise else max(MOST_ERROR.worst * rule.rounding, rule.rtol or 0)
        self.is_tight = rule.bitwise
        self.first = self.last = self.follow(self.chosen, self.patterns)

    def follow(self, chosen: dict[EntryKey, Entry], patterns: list[Pattern]) -> Attempt:
        run = AligningRecorder(self.baseline, chosen, self.rounding, self.is_tight, patterns)
        return Attempt(run, self.subject.observe(self.subject.sides.variant, run))

    def has_gained(self, attempt: Attempt) -> bool:
        """Whether the variant then worked out, by itself, a value that it had lacked."""
        worked_out = {e.value for e in attempt.run.entries if e.computes and not e.stands_for}
        worked_out -= {e.value for e in attempt.run.entries if e.stands_for}
        lacked = [
            e.value for e in self.last.theirs if e.value and e.value not in self.last.run.reached
        ]
        return not attempt.theirs or not worked_out.isdisjoint(lacked)

    def advance(self) -> bool:
        """Finds the next place, and those that repeat it."""
        for _, (ours, theirs) in zip(range(MOST_TRIES), self.last.pairs(), strict=False):
            if time.monotonic() > self.end:
                break
            guess = self.last.culprit(ours, theirs)
            pattern = Pattern(
                ours.origin, theirs.origin, *map(origins_of, (guess.ours, guess.theirs))
            )
            try:
                attempt = self.follow(self.chosen | {ours.key: theirs}, [*self.patterns, pattern])
            except Limit:
                raise
            except FAILURES:  # A wrong guess can make an index or a shape wrong.
                continue
            is_result = ours in self.last.run.ends and theirs in self.baseline.ends
            if is_result or self.has_gained(attempt):
                self.patterns.append(pattern)
                self.accept(attempt)
                return True
        return False

    def accept(self, attempt: Attempt) -> None:
        for entry in attempt.run.entries:
            if entry.stands_for and entry.key not in self.chosen:
                self.chosen[entry.key] = entry.stands_for
                self.culprits.append(attempt.culprit(entry, entry.stands_for))
        order = {entry.key: index for index, entry in enumerate(attempt.run.entries)}
        self.culprits.sort(key=lambda culprit: order.get(culprit.end.key, len(order)))
        self.last = attempt

    def rounded_otherwise(self, referee: Referee, seed: int) -> dict[EntryKey, Stored]:
        """What the baseline may make of each culprit's region, from the same inputs."""
        ends = {culprit.theirs[-1].key for culprit in self.culprits}
        given = {
            key
            for key, entry in self.baseline.by_key.items()
            if key in ends
            or (entry.computes and self.last.run.has(entry) and entry.operator != "_to_copy")
        }
        reference, noise = self.subject.reference, (seed, referee.unshown_rounding)
        run = reference.trial, reference.draw, referee.runner, noise
        return reference.lineup.visit(
            reference.name, noisy_values, *run, self.baseline, given, ends
        )

    def excuse_rounding(self) -> None:
        """Drops the places that are no further off than rounding can take them."""
        referee = self.subject.comparison().referee
        runs = [self.rounded_otherwise(referee, seed) for seed in range(NOISY_RUNS)]
        rule = replace(referee.rule, rtol=None, atol=None)

        def is_rounding(culprit: Culprit) -> bool:
            key, value = culprit.theirs[-1].key, culprit.theirs[-1].value
            stored = [value, culprit.end.own, *(run.get(key) for run in runs)]
            if not (value and all(one and one.count == value.count for one in stored)):
                return False
            b, v, *others = (self.baseline.tape.read(one) for one in stored if one)
            return judge_leaf(Evidence(b, v, others), rule).problem is None

        self.culprits = [c for c in self.culprits if not is_rounding(c)] or self.culprits

    def confirm(self) -> bool:
        """With the baseline's values at the culprits, and nowhere else."""
        if len(self.culprits) > 1:
            with contextlib.suppress(*FAILURES):
                self.excuse_rounding()
        chosen = {culprit.end.key: culprit.theirs[-1] for culprit in self.culprits}
        run = Substituter(self.baseline, chosen, set())
        return self.subject.agrees(self.subject.observe(self.subject.sides.variant, run))

    def run(self) -> "FaultSearch":
        while True:
            if not self.subject.agrees(self.last.seen):
                if self.advance():
                    continue
            elif self.culprits and self.confirm():
                self.is_confirmed = True
            elif not self.is_tight:
                usual = tolerance_of(self.subject.sides.baseline.conditions.dtype)
                self.rounding = max(self.rounding, usual) / TIGHTER
                self.is_tight = True
                self.last = self.follow(self.chosen, self.patterns)
                continue
            return self

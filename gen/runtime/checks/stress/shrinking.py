"""From a probe that fails to the simplest that fails alike."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...core.results import Status
from ...core.scope import Scope
from ...script.report import format_pairs
from .changes import MAGNITUDES
from .probe_runner import Outcome, ProbeRunner
from .probes import PARAM, Change, Probe, as_changes, describe_changes, params_of
from .sizes import SIZE_EDGES
from .staging import shaking_of

MILDER = (3, 10, 100, 1000)
MOST_COMPILES = 8


@dataclass
class Counterexample:
    probe: Probe
    outcome: Outcome
    passes_at: Scope = field(default_factory=dict)  # For each param that matters, a near value.
    smaller: Scope = field(default_factory=dict)  # Those that do not matter.

    def words(self) -> str:
        needed = [c for c in self.probe if not (c.kind == PARAM and c.target in self.smaller)]
        needed = [change for change in needed if change.kind != "number"] or needed
        told = describe_changes(tuple(needed)) or ["the spec's own inputs"]
        for index, words in enumerate(told):
            if (name := words.partition("=")[0]) in self.passes_at:
                told[index] += f" (passes at {self.passes_at[name]})"
        small = f", still at {format_pairs(self.smaller)}" if self.smaller else ""
        return f"{', '.join(told)}{small}"


@dataclass
class Shrinker:
    runner: ProbeRunner
    best: Counterexample
    constants: Sequence[str]
    end: float
    compiles: int = 0

    def attempt(self, probe: Probe) -> Outcome:
        self.compiles += self.runner.may_compile(probe)
        is_spent = self.runner.may_compile(probe) and self.compiles > MOST_COMPILES
        # Each crash costs a process, and each hang its timeout.
        if is_spent or self.best.outcome.has_crashed or time.monotonic() > self.end:
            return Outcome(Status.SKIPPED)
        return self.runner.attempt(probe)

    def offer(self, probe: Probe) -> Status:
        """It is taken if it fails, and in the same way."""
        found, old = self.attempt(probe), self.best.outcome
        if found.status != Status.FAIL:
            return found.status
        if len({(one.compared, one.has_raised, one.corrupts) for one in (found, old)}) > 1:
            return Status.INCONCLUSIVE
        self.best.probe, self.best.outcome = probe, found
        return Status.FAIL

    def offer_amount(self, old: Change, amount: object) -> Status:
        new = old._replace(amount=amount)
        probe = tuple(new if change[:2] == old[:2] else change for change in self.best.probe)
        return self.offer(probe if new in probe else (*probe, new))

    def drop_changes(self) -> None:
        for change in self.best.probe:
            if change.kind != "number" or not self.runner.may_compile(self.best.probe):
                status = self.offer(
                    tuple(other for other in self.best.probe if other is not change)
                )
                if change.kind == PARAM and status == Status.PASS:
                    self.best.passes_at[change.target] = self.runner.stager.sizes.own[change.target]

    def milden(self, change: Change) -> None:
        size = max(abs(change.amount), 1 / abs(change.amount))
        for step in MILDER if math.isfinite(size) else ():
            amount = math.copysign(step if abs(change.amount) > 1 else 1 / step, change.amount)
            if step >= size or self.offer_amount(change, float(f"{amount:.1g}")) == Status.FAIL:
                return

    def least(
        self, fails: Callable[[int], Status], failing: int, choices: Sequence[int]
    ) -> int | None:
        """Up the usual edges and then by halves. Gives the largest below it that passed."""
        is_range, passed, below = isinstance(choices, range), None, min(choices) - 1
        ladder = (
            [size for size in (choices[0], *SIZE_EDGES) if size in choices] if is_range else choices
        )
        ladder = sorted({size for size in ladder if size < failing})
        while ladder or (is_range and failing - below > 1):
            size = ladder.pop(0) if ladder else (below + failing) // 2
            status = fails(size)
            if status == Status.FAIL:
                failing, ladder = size, []
            else:
                below, passed = size, size if status == Status.PASS else passed
        return passed

    def lessen(self, change: Change, choices: Sequence[object]) -> int | None:
        if type(change.amount) is not int or not all(type(size) is int for size in choices[:99]):
            return None
        whole: Sequence[int] = choices  # type: ignore[assignment]
        return self.least(lambda size: self.offer_amount(change, size), change.amount, whole)

    def name_constants(self) -> None:
        names, change = list(self.constants), Change("weights", "only")
        while len(names) > 1:
            halves = names[: len(names) // 2], names[len(names) // 2 :]
            failing = (half for half in halves if self.offer_amount(change, half) == Status.FAIL)
            names = next(failing, [])

    def shrink_other_sizes(self) -> None:
        sizes, best = self.runner.stager.sizes, self.best
        before = best.probe, best.outcome
        for name in [name for name in sizes.odd() if name not in params_of(best.probe)]:
            self.lessen(Change(name, PARAM, sizes.own[name]), sizes.choices[name])
        smaller = {k: v for k, v in params_of(best.probe).items() if k not in params_of(before[0])}
        # A size of 1 may have a fault of its own, which would not need the rest.
        if smaller and before[0] and self.attempt(as_changes(smaller)).status == Status.FAIL:
            best.probe, best.outcome = before
        else:
            best.smaller = smaller

    def shrink(self) -> Counterexample:
        best, first = self.best, Counterexample(self.best.probe, self.best.outcome)
        self.drop_changes()
        for change in best.probe:
            if change.kind in MAGNITUDES:
                self.milden(change)
            elif change.kind in ("kept", "after_others", "after_itself"):
                self.lessen(change, range(1, change.amount + 1))
            elif change.kind == PARAM:
                passed = self.lessen(change, self.runner.stager.sizes.choices[change.target])
                best.passes_at |= {} if passed is None else {change.target: passed}
        if shaking_of(best.probe) is not None:
            self.name_constants()
        if not self.runner.is_costly:
            self.shrink_other_sizes()
        if best.probe == first.probe or best.outcome.has_crashed:
            return best
        best.outcome = self.runner.attempt(best.probe, anew=True)
        return best if best.outcome.status == Status.FAIL else first

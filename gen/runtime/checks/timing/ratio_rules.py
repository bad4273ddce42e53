"""What every ratio must meet: there is none for wrong, remembered or unfinished work."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.kernels import INTERPRETED
from ...core.lineup import Lineup
from ...core.results import Result, Role, Status
from ...core.seeds import fresh_offset
from ...core.side import remade
from .blocks import BlockRunner
from .freshness import look_for_memory
from .stalls import Stalls, crowded_among

BUSY = (
    "the machine is busy, and the work had to wait for a core; run it when the machine is idle, or,"
    " if it computes on several threads, with `threads: 1`"
)
REMEMBERS = "it is quicker on inputs that it has seen, so all were timed on new ones"


class Habits(NamedTuple):
    """Those of a variant that would flatter its time."""

    remembers: bool
    wrappers: set[str]  # Among the types of its output.

    @classmethod
    def of(cls, runner: BlockRunner) -> "Habits":
        return cls(*runner.apply(habits_in))


def habits_in(runner: BlockRunner) -> tuple[bool, set[str]]:
    look_for_memory(runner)
    return runner.remembers, runner.prepared.wrappers


def habits_of_calls(lineup: Lineup, name: str) -> Habits:
    (prepared := lineup.prepared(name)).start(lineup.case.draw())
    return Habits.of(BlockRunner(prepared, "forward"))


def unseen_like(draw: Draw, offset: int) -> Draw:
    return draw.unseen(offset)[0]


def stalls_on(lineup: Lineup, name: str) -> tuple[int, Stalls]:
    return os.getpid(), Stalls.now()


def stalls_among(sides: Iterable[tuple[Lineup, str]]) -> Stalls:
    """Of this process, and of those in which they run."""
    others = dict(lineup.visit(name, stalls_on) for lineup, name in sides)
    others.pop(os.getpid(), None)
    own = Stalls.now()
    queued = sum(one.queued for one in others.values()) if others else own.queued
    return own._replace(queued=queued, used=own.used + sum(one.used for one in others.values()))


class CrowdWatch:
    """Tells whether the sides have had to share their cores since it was made."""

    def __init__(self, lineup: Lineup, names: list[str]) -> None:
        self.sides, self.before = [(lineup, name) for name in names], Stalls.now()
        with contextlib.suppress(*FAILURES):  # The work meets it again.
            self.before = stalls_among(self.sides)

    def is_busy(self) -> bool:
        with contextlib.suppress(*FAILURES):
            return bool(crowded_among([stalls_among(self.sides).since(self.before)]))
        return False


@dataclass
class RatioRules:
    lineup: Lineup
    phase: str = "forward"
    noun: str = "ratio"  # As its reasons call it.
    habits: dict[str, Habits] = field(default_factory=dict)
    late_faults: dict[str, str] = field(default_factory=dict)

    @classmethod
    def for_calls(cls, lineup: Lineup, names: list[str]) -> "RatioRules":
        """For a check that makes its own calls. They will tell what a variant raises."""
        rules = cls(lineup)
        for name in names:
            with contextlib.suppress(*FAILURES):
                rules.habits[name] = lineup.visit(name, habits_of_calls)
        return rules

    @property
    def needs_fresh_inputs(self) -> bool:
        """Then every variant must get inputs that it has never seen, in each call."""
        return any(habits.remembers for habits in self.habits.values())

    def inputs_like(self, draw: Draw) -> Draw:
        return remade(unseen_like, draw, fresh_offset()) if self.needs_fresh_inputs else draw

    def is_checked(self, name: str, own: Result | None = None) -> bool:
        """`own` is a proof that is not in the account yet."""
        account = self.lineup.account
        if own:
            account = account.including(own.record() | {"role": Role.PROOF})
        return account.is_checked(name, self.phase)

    def compare_again(self, name: str) -> None:
        """After it was timed, as a fault may need many calls to show."""
        if self.lineup.account.is_checked(name):
            for problem in filter(None, (recheck(name) for recheck in self.lineup.rechecks)):
                self.late_faults.setdefault(name, f"after timing, {problem}")

    def objection(self, name: str, is_busy: bool = False) -> tuple[Status, str] | None:
        """To the ratio of a rival."""
        if name in self.late_faults:
            return Status.FAIL, self.late_faults[name]
        own, usual = (
            self.habits.get(k, Habits(False, set())).wrappers for k in (name, self.lineup.baseline)
        )
        if kinds := own - usual:
            cause = f"it returns a {min(kinds)}, which may put its work off; return a plain tensor"
        elif place := self.lineup.account.wrong_in(name, self.phase):
            cause = f"{place} did not hold"
        elif any(self.lineup.kernels_of(k).is_interpreted for k in (name, self.lineup.baseline)):
            cause = INTERPRETED
        elif is_busy:
            cause = BUSY
        else:
            return None
        return Status.INCONCLUSIVE, f"no {self.noun} is given: {cause}"

    def describe(self, name: str, result: Result) -> None:
        side = self.lineup.side(self.lineup.stand_in(name))
        result.details += filter(None, [side.caveat(self.lineup.prepared(name).device.type)])
        if self.needs_fresh_inputs:
            result.settings["inputs"] = "fresh"
        if name in self.habits and self.habits[name].remembers:
            result.metrics = {**result.metrics, "remembers": True}
            result.details.append(REMEMBERS)

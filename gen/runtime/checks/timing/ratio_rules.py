"""What every ratio must meet: there is none for wrong, remembered or unfinished work."""

import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.lineup import Contest, Lineup
from ...core.results import Result, Role, Status
from ...core.seeds import fresh_offset
from .blocks import BlockRunner
from .freshness import look_for_memory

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
        look_for_memory(runner)
        return cls(runner.remembers, runner.prepared.wrappers)


@dataclass
class RatioRules:
    contest: Contest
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
                (prepared := lineup.prepared(name)).start(lineup.case.draw())
                rules.habits[name] = Habits.of(BlockRunner(prepared, "forward"))
        return rules

    @property
    def needs_fresh_inputs(self) -> bool:
        """Then every variant must get inputs that it has never seen, in each call."""
        return any(habits.remembers for habits in self.habits.values())

    def inputs_like(self, draw: Draw) -> Draw:
        return draw.unseen(fresh_offset())[0] if self.needs_fresh_inputs else draw

    def key_of(self, name: str) -> tuple[str, str, str]:
        result = self.contest.result(name, "", "")
        return result.variant, self.phase, result.environment

    def is_checked(self, name: str, own: Result | None = None) -> bool:
        """`own` is a proof that is not in the account yet."""
        account = self.contest.account
        if own:
            account = account.including(own.record() | {"role": Role.PROOF})
        return account.is_checked(*self.key_of(name))

    def compare_again(self, name: str) -> None:
        """After it was timed, as a fault may need many calls to show."""
        variant, _, environment = self.key_of(name)
        if self.contest.account.is_checked(variant, "forward", environment):
            for problem in filter(None, (recheck(name) for recheck in self.contest.rechecks)):
                self.late_faults.setdefault(name, f"after timing, {problem}")

    def objection(self, name: str, is_busy: bool = False) -> tuple[Status, str] | None:
        """To the ratio of a rival."""
        if name in self.late_faults:
            return Status.FAIL, self.late_faults[name]
        own, usual = (
            self.habits.get(k, Habits(False, set())).wrappers for k in (name, self.contest.names[0])
        )
        if kinds := own - usual:
            cause = f"it returns a {min(kinds)}, which may put its work off; return a plain tensor"
        elif place := self.contest.account.wrong_in(*self.key_of(name)):
            cause = f"{place} did not hold"
        elif is_busy:
            cause = BUSY
        else:
            return None
        return Status.INCONCLUSIVE, f"no {self.noun} is given: {cause}"

    def describe(self, name: str, result: Result) -> None:
        if self.needs_fresh_inputs:
            result.settings["inputs"] = "fresh"
        if name in self.habits and self.habits[name].remembers:
            result.metrics = {**result.metrics, "remembers": True}
            result.details.append(REMEMBERS)

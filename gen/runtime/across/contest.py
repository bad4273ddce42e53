"""Sides that are held against each other, as a lineup on which the usual checks work."""

import contextlib
import copy
from dataclasses import dataclass, field, replace

from ..checks.equivalence.check import Equivalence
from ..core.account import first_few
from ..core.case import Case
from ..core.errors import FAILURES
from ..core.lineup import Check, Lineup
from ..core.results import Coverage, Result, Status
from ..core.side import Side
from .matching import Inventory, inventory_on, matched_by_use, samples_on, strangers, uses_on
from .messages import THE_CASE
from .service import differences_on

INITIAL = "initial"  # The part of equivalence for what the sides start from.


@dataclass(eq=False)
class Contest:
    lineup: Lineup
    places: dict[str, tuple[str, str]]  # The variant and the environment of each name.
    inventories: dict[str, Inventory] = field(default_factory=dict)
    absences: dict[str, BaseException] = field(default_factory=dict)  # Why a name has none.
    uses: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, case: Case, checks: list[Check], sides: dict[tuple[str, str], Side]) -> "Contest":
        """It shares what the case has drawn and prepared."""
        variants, places = dict(case.scenario.variants), dict[str, tuple[str, str]]()
        for (variant, environment), side in sides.items():
            name = f"{variant} in {environment}" if side.stand_in else variant
            is_lossy = variants[variant].lossy and not side.stand_in
            variants[name] = replace(variants[variant], side=side, lossy=is_lossy)
            places[name] = variant, environment
        own, session = copy.copy(case), copy.copy(case.session)
        session.scenario = own.scenario = replace(case.scenario, variants=variants, checks=checks)
        session.names, own.session = list(places), session
        vars(own)["remake"] = THE_CASE
        return cls(Lineup(own), places)

    @property
    def twins(self) -> list[str]:
        """The names that are the first one's variant, with the first itself."""
        variant = self.places[self.lineup.baseline][0]
        return [name for name, place in self.places.items() if place[0] == variant]

    def labelled(self, result: Result) -> Result:
        variant, environment = self.places[result.variant]
        return replace(result, variant=variant, environment=environment)

    def introduce(self) -> None:
        """The first goes first, so that all get its weights."""
        lineup, samples = self.lineup, []
        for name in self.twins:
            try:
                self.inventories[name] = lineup.visit(name, inventory_on)
                samples.append(lineup.visit(name, samples_on))
                lineup.side(name).draws_otherwise = samples[-1] != samples[0]
            except FAILURES as error:
                self.absences[name] = error

    def uses_of(self, name: str) -> list[str]:
        if name not in self.uses:
            self.uses[name] = []
            with contextlib.suppress(*FAILURES):  # Equivalence meets it again.
                self.uses[name] = self.lineup.visit(name, uses_on)
        return self.uses[name]

    def names_for(self, name: str) -> dict[str, str]:
        """The last side's names for this one's weights, where they are others."""
        last = self.twins[-1]
        if self.lineup.side(name).wants_all:
            self.uses_of(name)
        if self.absences or not any(strangers(self.inventories[last], self.inventories[name])):
            return {}
        inventories = self.inventories[last], self.inventories[name]
        return matched_by_use(*inventories, self.uses_of(last), self.uses_of(name))

    def lone_parameters(self, name: str, other: str) -> list[str]:
        """Those that it uses, and to which the other side has nothing to give."""
        ours, theirs = (
            {names.get(k, k): (k, form) for k, form in self.inventories[side].items()}
            for side in (name, other)
            for names in [self.names_for(side)]
        )
        lone = [k for as_last, (k, form) in ours.items() if theirs.get(as_last, (0, 0))[1] != form]
        return [k for k in lone if self.inventories[name][k][1] and k in self.uses_of(name)]

    def initial(self, name: str) -> Result | None:
        """Sharing the weights must not hide that they would have been others."""
        lineup, first = self.lineup, self.lineup.baseline
        if self.absences or name not in self.twins[1:]:
            return None
        title, changed = lineup.side(first).title, lineup.visit(name, differences_on)
        names = list(dict.fromkeys(one.name for one in changed))
        told = [f"{c.name} starts as {c.ours} for {title}'s {c.theirs}" for c in changed[:1]]
        told += [f"also changed: {first_few(names[1:])}"] if names[1:] else []
        for side, other, words in ((name, first, "it"), (first, name, title)):
            if lone := self.lone_parameters(side, other):
                told.append(
                    f"{words} has {first_few(lone)}, which the other lacks or shapes otherwise"
                )
                names += lone
        if not told:
            return None
        result = Result(name, Equivalence.name, INITIAL, Status.FAIL, "; ".join(told))
        result.covered = Coverage(names, trials=1)
        return result

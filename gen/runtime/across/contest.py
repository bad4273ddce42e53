"""Sides that are held against each other, as a lineup on which the usual checks work."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..checks.equivalence.check import Equivalence
from ..checks.equivalence.coverage import is_all_data_taken
from ..checks.equivalence.reference import Reference
from ..checks.equivalence.sides import Sides
from ..checks.equivalence.training import equivalence_of
from ..core.account import first_few
from ..core.case import Case
from ..core.errors import FAILURES
from ..core.lineup import Check, Lineup
from ..core.results import Result, Status
from ..core.side import Side
from ..judge.verdict import is_far_from
from .first_values import differences_on, drawn_names_on, items_on, modes_on
from .matching import Inventory, inventory_on, matched_in_order, samples_on, strangers, uses_on

INITIAL = "initial"  # The part of equivalence for what the sides start from.


@dataclass(eq=False)
class Contest:
    lineup: Lineup
    places: dict[str, tuple[str, str]]  # The variant and the environment of each name.
    inventories: dict[str, Inventory] = field(default_factory=dict)
    absences: dict[str, BaseException] = field(default_factory=dict)  # Why a name has none.
    uses: dict[str, list[str]] = field(default_factory=dict)
    goes_by_use: bool = True  # Or else by the order in which the weights were made.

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
        return cls(Lineup(own), places)

    @property
    def twins(self) -> list[str]:
        """The names that are the first one's variant, with the first itself."""
        variant = self.places[self.lineup.baseline][0]
        return [name for name, place in self.places.items() if place[0] == variant]

    def labelled(self, result: Result) -> Result:
        variant, environment = self.places[result.variant]
        asked = result.met if result.baseline else result.asked  # All is asked of the rivals.
        return replace(result, variant=variant, environment=environment, asked=asked)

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

    def names_for(self, name: str, by_use: bool | None = None) -> dict[str, str]:
        """The last side's names for this one's weights, where they are others."""
        last = self.twins[-1]
        if self.lineup.side(name).wants_all:
            self.uses_of(name)
        if self.absences or not any(strangers(self.inventories[last], self.inventories[name])):
            return {}
        ours, theirs = self.inventories[last], self.inventories[name]
        if self.goes_by_use if by_use is None else by_use:
            return matched_in_order(ours, theirs, self.uses_of(last), self.uses_of(name))
        return matched_in_order(ours, theirs, list(ours), list(theirs))

    @property
    def is_ambiguous(self) -> bool:
        first = self.lineup.baseline
        return self.names_for(first, True) != self.names_for(first, False)

    def agrees_roughly(self) -> bool:
        sides = Sides(self.lineup, self.lineup.baseline, self.twins[-1])
        with contextlib.suppress(*FAILURES):
            trial = equivalence_of(self.lineup.scenario).trial_for(sides, False)
            reference = Reference(self.lineup, sides.first, trial)
            both = reference.observed(), sides.observe_second(reference)
            return not is_far_from(*(seen.values["output"] for seen in both))
        return False

    def other_values(self, name: str, title: str) -> Iterator[str]:
        lineup, first = self.lineup, self.lineup.baseline
        found = lineup.visit(name, differences_on)
        needs_first = any(one.drawn_as for one in found) or lineup.side(first).wants_all
        drawn = set(lineup.visit(first, drawn_names_on) if needs_first else ())
        if changed := list({one.name: one for one in found if one.drawn_as not in drawn}.values()):
            one, others = changed[0], [one.name for one in changed[1:]]
            if one.drawn_as:
                yield f"{one.name} is left random, where {title} loads it or works it out"
            else:
                yield f"{one.name} starts as {one.ours} for {title}'s {one.theirs}"
            yield from [f"also changed: {first_few(others)}"] if others else []

    def lone_parameters(self, name: str, title: str) -> Iterator[str]:
        """Those that one side uses, and to which the other has nothing to give."""
        first = self.lineup.baseline
        forms = {}
        for side in (name, first):
            names = self.names_for(side)
            forms[side] = {
                names.get(k, k): (k, *form) for k, form in self.inventories[side].items()
            }
        for side, other, who in ((name, first, "it"), (first, name, title)):
            lone = [own for k, own in forms[side].items() if forms[other].get(k, ())[1:] != own[1:]]
            if lone := [own for own in lone if own[2] and own[0] in self.uses_of(side)]:
                more = f" (and {len(lone) - 1} more)" if lone[1:] else ""
                yield f"{who} alone has {lone[0][0]} as {lone[0][1]}{more}"

    def other_set_up(self, name: str, title: str) -> Iterator[str]:
        lineup, first = self.lineup, self.lineup.baseline
        takes_all = is_all_data_taken(Sides(lineup, first, name))
        ours, theirs = (lineup.visit(side, items_on, takes_all) for side in (name, first))
        if ours != theirs:
            yield f"the data has {'fewer' if ours < theirs else 'more'} items: {ours} for {title}'s {theirs}"
        own, usual = (
            {names.get(k, k): trains for k, trains in lineup.visit(side, modes_on).items()}
            for side in (name, first)
            for names in [self.names_for(side)]
        )
        if other := [k for k in own if usual.get(k, own[k]) != own[k]]:
            mode = "train" if own[other[0]] else "eval"
            yield f"it leaves the module of {other[0]} in {mode} mode, unlike {title}; see its .eval() and .train()"

    def initial(self, name: str) -> Result | None:
        """Sharing the weights must not hide that they would have been others."""
        if self.absences or name not in self.twins[1:]:
            return None
        result, told = Result(name, Equivalence.name, INITIAL), list[str]()
        try:
            for find in (self.other_values, self.lone_parameters, self.other_set_up):
                told += find(name, self.lineup.side(self.lineup.baseline).title)
        except FAILURES as error:
            return result.blame(error)
        return result.mark(Status.FAIL, "; ".join(told)) if told else None

"""Holding a variant that is not lossy to equivalence's rule, on every item of the data."""

import math
from dataclasses import dataclass, field

import torch

from ..core.results import Status
from ..judge.elements import distance
from ..judge.evidence import Evidence
from ..judge.verdict import Verdict, judge_leaf
from ..judge.yardstick import MOST_ERROR
from ..values.trees import Leaves, leaves
from .equivalence.check import Equivalence
from .equivalence.comparison import make_rule
from .equivalence.observation import save_leaves
from .equivalence.reference import Reference
from .equivalence.sides import Sides

MOST_REFEREED = 16  # For each output, of the items that miss the plain tolerance: the worst.


@dataclass
class ItemAgreement:
    sides: Sides
    check: Equivalence
    misses: dict[str, dict[int, float]] = field(default_factory=dict)  # By path and item.
    wanted: set[int] = field(default_factory=set)  # The items to referee in any case.

    def __post_init__(self) -> None:
        options = self.sides.lineup.options(self.check, self.sides.second)
        self.rule = make_rule(self.sides, "output", options)

    def errors(self, expected: Leaves, actual: Leaves) -> dict[str, float]:
        """Of the outputs that miss the plain tolerance, relative to their size."""
        found = dict.fromkeys(expected.keys() ^ actual.keys(), math.inf)
        for path in expected.keys() & actual.keys():
            evidence = Evidence(expected[path], actual[path], is_complete=False)
            if (finding := judge_leaf(evidence, self.rule)).problem:
                is_measured = finding.max_error and torch.is_tensor(expected[path])
                size = distance(expected[path]) if is_measured else 0
                found[path] = finding.max_error / size if size else math.inf
        return found

    def note(self, item: int, output: object, expected: object) -> None:
        sides = (save_leaves(leaves(side, "output"), is_final=True) for side in (expected, output))
        for path, error in self.errors(*sides).items():
            self.misses.setdefault(path, {})[item] = error
        self.wanted |= {item} if self.sides.wants_all else set()

    def worst_items(self) -> set[int]:
        ranked = (sorted(own, key=own.__getitem__, reverse=True) for own in self.misses.values())
        return self.wanted | {item for items in ranked for item in items[:MOST_REFEREED]}

    def verdict(self, fewest: int) -> Verdict | None:
        """The first that is no pass."""
        lineup, waiting, doubt = self.sides.lineup, self.worst_items(), None
        for item, draw in lineup.case.draws(fewest) if waiting else ():
            if item not in waiting:
                continue
            reference = Reference(
                lineup, self.sides.first, self.check.trial_for(self.sides, False), draw
            )
            seen = self.sides.observe_second(reference)
            found = self.check.judge_parts(self.sides, reference, seen).get("output", Verdict())
            alone = self.errors(reference.observed().values["output"], seen.values["output"])
            told = f"it is not `lossy`, and on item {item}"
            if found.status == Status.FAIL:
                return found.mark(Status.FAIL, f"{told}, {found.reason}")
            if found.status == Status.INCONCLUSIVE and found.wrong:
                doubt = doubt or found.mark(Status.INCONCLUSIVE, f"{told}, {found.reason}")
            for path, errors in self.misses.items():
                if errors.get(item, 0) > MOST_ERROR.worst * alone.get(path, 0):
                    cause = f"{path} differs after the earlier items, though not alone"
                    doubt = doubt or Verdict(Status.INCONCLUSIVE, f"{told}, {cause}")
            if item == max(waiting):
                break
        return doubt

"""Which sites of the two sides do the same job."""

import collections
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from ...core.sites import OPTIMIZER, Site, nearest_module
from .followers import AligningRecorder, ancestry
from .tape import Entry


@dataclass
class Regions:
    """A module that both have is one. What is left is joined by the values that it makes."""

    shared: set[str]
    leaders: dict[Hashable, Hashable] = field(default_factory=dict)

    def piece_of(self, site: Site) -> Hashable:
        if module := nearest_module(site.module, self.shared | {OPTIMIZER}):
            return module
        return site.module or site.line

    def of(self, site: Site) -> Hashable:
        piece = self.piece_of(site)
        while piece in self.leaders:
            piece = self.leaders[piece]
        return piece

    def join(self, entries: Iterable[Entry]) -> None:
        first, *others = {self.of(entry.site) for entry in entries}
        self.leaders |= dict.fromkeys(others, first)

    def join_by_values(self, run: AligningRecorder) -> None:
        makers: dict[object, Entry] = {}
        for entry in run.baseline.entries:
            makers.setdefault(entry.value, entry)
        for ours in run.entries:
            if ours.value and (theirs := makers.pop(ours.value, None)) and ours.computes:
                region = ancestry([ours], lambda entry: not entry.value)
                region |= ancestry([theirs], lambda entry: not run.has(entry))
                work = [entry for entry in region if entry.computes]
                if any(self.piece_of(entry.site) not in self.shared for entry in work):
                    self.join(work)

    def totals(self, costs: dict[Site, float]) -> dict[Hashable, float]:
        found: dict[Hashable, float] = collections.defaultdict(float)
        for site, cost in costs.items():
            found[self.of(site)] += cost
        return found

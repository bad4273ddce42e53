"""Leading against a recording: all of today's variants are held against its baseline."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.case import Case
from ..core.lineup import Check
from ..core.results import Result
from ..core.side import Side
from .contest import Contest
from .leader import Leader
from .recorded import RecordedSide, RecordingSide
from .store import Store


@dataclass
class RecordingLeader(Leader):
    store: Store
    first: str  # How the recording is named,
    last: str  # and how this process is.

    def contests_in(self, case: Case) -> list[Contest]:
        self.store.begin_case({})
        kind, names = RecordingSide if self.store.takes_more else RecordedSide, case.session.names
        self.side = kind(shelf=self.store.shelf, title=self.first, stand_in=names[0], names={})
        sides: dict[tuple[str, str], Side] = {(names[0], self.first): self.side}
        for name in names:
            sides[name, self.last] = own = copy.copy(case.scenario.variants[name].side)
            # A lone variant's demands, or those on the baseline as a rival, are met elsewhere.
            own.void = ("asserts",) if name == names[0] and names[1:] else ()
        return [Contest.of(case, self.checks, sides)]

    def rename(self, contests: list[Contest]) -> bool:
        names = self.side.names = contests[0].names_for(contests[0].lineup.baseline)
        if names:
            own = contests[0].inventories[self.side.stand_in]
            # What has no match must not get the values of a stranger with its name.
            lone = {k: f"our.{k}" for k in own.keys() & names.keys()}
            self.store.begin_case(lone | {ours: theirs for theirs, ours in names.items()})
        return bool(names)

    def results(self, case: Case, check: Check) -> Iterator[Result]:
        """While it records, the rivals run only so that the baseline is asked what they need."""
        for result in super().results(case, check):
            if not self.store.takes_more or result.variant == case.session.names[0]:
                yield result

"""The two sides of a comparison."""

from dataclasses import dataclass

from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...values.trees import Leaves
from .observation import Observation
from .reference import Reference, observe_side


@dataclass
class Sides:
    lineup: Lineup
    first: str
    second: str

    @property
    def against(self) -> str:
        """How messages name the first."""
        return self.lineup.side(self.first).title

    @property
    def is_mutual(self) -> bool:
        """Whether it is one variant in two places."""
        lineup, first, second = self.lineup, self.first, self.second
        return first != second and lineup.stand_in(first) == lineup.stand_in(second)

    @property
    def wants_all(self) -> bool:
        return self.first != self.second and self.lineup.side(self.first).wants_all

    @property
    def baseline(self) -> Prepared:
        return self.lineup.prepared(self.first)

    @property
    def variant(self) -> Prepared:
        return self.lineup.prepared(self.second)

    @property
    def is_lossy(self) -> bool:
        return self.first != self.second and self.lineup.is_lossy(self.second)

    def translate(self, values: Leaves) -> Leaves:
        """From the first's names for weights to the second's."""
        is_itself = self.is_mutual or self.first == self.second
        return values if is_itself else self.variant.weights.translate(values)

    def observe_second(self, reference: Reference) -> Observation:
        if self.first == self.second:
            return reference.observed()
        return self.lineup.visit(self.second, observe_side, reference.trial, reference.draw)

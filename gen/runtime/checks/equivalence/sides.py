"""The two sides of a comparison."""

from dataclasses import dataclass

from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...values.trees import Leaves
from .observation import Observation
from .reference import Reference


@dataclass
class Sides:
    """Two variants in this process. A subclass has the second in another one."""

    lineup: Lineup
    first: str
    second: str
    against: str = "the baseline"  # How messages name the first.
    is_across: bool = False  # Whether it is one variant in two environments.
    is_remote: bool = False  # Whether the second runs in another process.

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
        return self.variant.weights.translate(values)

    def observe_second(self, reference: Reference) -> Observation:
        if self.first == self.second:
            return reference.observed()
        return reference.trial.observe(self.variant, reference.draw, self.lineup.case)

"""What a check says of itself. All else in the harness goes by this, and never by its name."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from .results import Result, Role
from .scope import Scope


class Defect(enum.Enum):
    """A kind of wrong work."""

    VALUE = "value"
    GRADIENT = "gradient"
    BUFFER = "buffer"
    OVERWRITTEN_INPUT = "overwritten input"
    CACHED_RESULT = "cached result"
    LOSSY_VALUE = "value of a lossy variant"


class Demands(Protocol):
    """The `assert` option."""

    def names(self) -> list[str]:
        """As requests."""

    def needs(self) -> set[str]: ...
    def apply(self, result: Result, scope: Scope, has_no_ratio: bool, is_excused: bool) -> None:
        """It may fail the result. One that has no ratio may be excused from those on ratios."""

    def hold(self, scope: Scope) -> bool: ...
    def about(self, names: set[str]) -> "Demands":
        """Those that take any of the names."""

    def without(self, names: set[str]) -> "Demands":
        """Those that take none of them."""


@dataclass
class Declaration:
    """Its fields are its options."""

    name: ClassVar[str]
    role: ClassVar[Role] = Role.MEASURE
    needs: ClassVar[Sequence[Role]] = ()  # It runs after such checks, and --check brings them.
    covers: ClassVar[Sequence[Defect]] = ()  # What a proof finds.
    needs_same_weights: ClassVar[bool] = False  # Whether each parameter must get the baseline's.
    asserts_itself: ClassVar[bool] = False  # Whether it applies them, to each of its trials.
    takes_all_items: ClassVar[bool] = False  # Whether it compares outputs on all of the data.
    is_matrix: ClassVar[bool] = False  # Whether it is printed as variants by parts.
    replays: ClassVar[bool] = False  # Whether it takes --replay.
    crosses: ClassVar[bool] = False  # Whether it runs all work through `lineup.visit`.
    only_times: ClassVar[bool] = False  # Whether it has nothing to say of a side that is not live.
    asserts: Demands | None = None

    def needs_backward(self) -> bool:
        return False

    def named_parts(self) -> Sequence[str]:
        """Those that the options ask for by name. Each is a request."""
        return ()

    def gates(self) -> Sequence[str]:
        """The limits that the options set on a rival. Each is a request."""
        return ()

    def for_live(self, inputs: Sequence[str], sizes: Sequence[str]) -> "Declaration":
        """As `specgen.check` runs it, where no spec tells of the inputs and their sizes."""
        return self

    def is_excusable(self, result: Result) -> bool:
        """Whether known failures speak of this result. One that is explained has not gone away."""
        return self.role not in (Role.ADVICE, Role.CHOICE)


def running_order(check: Declaration) -> tuple[int, bool]:
    return list(Role).index(check.role), bool(check.needs)

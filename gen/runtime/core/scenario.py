"""What to run. A script builds this, and so can any program from its own objects.

A formula may stand for any number or boolean in settings and in a check's options.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, TypeVar

from .backend import Backend
from .results import Result
from .scope import Formula, Scope, wanted

if TYPE_CHECKING:
    from .draw import Draw
    from .lineup import Lineup
    from .prepared import Prepared

# No time is reported without the spec's own proof that the variants agree.
PROOFS = ("equivalence", "stress", "quality", "generation")


class Demands(Protocol):
    def needs(self) -> set[str]: ...
    def apply(self, lineup: "Lineup", result: Result, draw: "Draw") -> None:
        """It may fail a result that came from this draw."""

    def about(self, names: set[str]) -> "Demands":
        """Those that take any of the names."""

    def without(self, names: set[str]) -> "Demands":
        """Those that take none of them."""


class Source(Protocol):
    def items(self, seed: int, scope: Scope) -> Iterator[Scope]: ...


class Excuses(Protocol):
    def apply(self, lineup: "Lineup", result: Result, is_loaded: bool) -> None: ...


class Preparation(Protocol):
    def needs(self) -> set[str]: ...
    def apply(self, prepared: "Prepared") -> None:
        """Give the variant its own model, weights or inputs."""


@dataclass
class Check:
    """Its fields are its options."""

    name: ClassVar[str]
    brings: ClassVar[Sequence[str]] = ()  # The checks that --check runs with it.
    asserts_itself: ClassVar[bool] = False  # Whether it applies them, to each of its trials.
    is_matrix: ClassVar[bool] = False  # Whether it is printed as variants by parts.
    asserts: Demands | None = None

    def needs_backward(self) -> bool:
        return False

    def is_excusable(self, result: Result) -> bool:
        """Whether known failures speak of this result."""
        return True

    def run(self, lineup: "Lineup") -> Iterator[Result]:
        raise NotImplementedError


AnyCheck = TypeVar("AnyCheck", bound=Check)


@dataclass
class Variant:
    call: Formula = lambda: None
    takes: Sequence[str] | None = None  # The call's arguments, if not as it names them.
    load: Callable[[], Scope] | None = None  # Runs its code, and gives more fields.
    model: Preparation | None = None
    weights: Preparation | None = None
    inputs: Preparation | None = None
    output: Formula | None = None
    train: "Callable[..., Prepared] | None" = None  # Called in place of Prepared.
    backend: type[Backend] = Backend
    options: Scope | Formula = field(default_factory=dict)
    wrap: str = "call"
    device: str | None = None
    settings: Scope = field(default_factory=dict)
    checks: dict[str, Scope] = field(default_factory=dict)  # Options of its own.
    known_failures: Excuses | None = None
    lossy: bool = False

    def arguments(self) -> Sequence[str]:
        return wanted(self.call) if self.takes is None else self.takes


@dataclass
class Scenario:
    name: str
    variants: dict[str, Variant]  # The first is the baseline.
    checks: Sequence[Check]
    description: str = ""
    modules: dict[str, str] = field(default_factory=dict)  # With how to install each.
    load_error: BaseException | None = None
    seed: int | Formula = 0
    params: Scope = field(default_factory=dict)
    sweep: Sequence[Scope] = ()
    swept_expressions: dict[str, Scope] = field(default_factory=dict)
    where: bool | Formula = True
    devices: Sequence[str] = ("cpu",)
    let: Scope | Formula = field(default_factory=dict)
    data: Source | None = None
    inputs: Scope | Formula = field(default_factory=dict)
    keep_dtype: Sequence[str] = ()
    requires_grad: Scope = field(default_factory=dict)
    model: Formula | None = None
    settings: Scope = field(default_factory=dict)
    trains: bool = False
    choose: Check | None = None  # It follows whichever checks ran.
    spec: str = ""  # Its path, for hints.

    def exact_names(self) -> list[str]:
        """Of the variants that `equivalence` judges."""
        return [name for name, variant in self.variants.items() if not variant.lossy]

    def find(self, kind: type[AnyCheck]) -> AnyCheck | None:
        return next((check for check in self.checks if isinstance(check, kind)), None)

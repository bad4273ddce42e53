"""What to run. A script builds this, and so can any program from its own objects.

A formula may stand for any number or boolean in settings and in a check's options.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from .declaration import Declaration
from .draw import DrawRecipe
from .kernels import Kernels
from .prepared import Variant
from .scope import Formula, Scope

AnyCheck = TypeVar("AnyCheck", bound=Declaration)


class Source(Protocol):
    has_length: bool

    def items(self, seed: int, params: Scope, scope: Scope) -> Iterator[Scope]: ...


@dataclass
class Scenario(DrawRecipe):
    name: str
    variants: dict[str, Variant]  # The first is the baseline.
    checks: Sequence[Declaration]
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
    settings: Scope = field(default_factory=dict)
    trains: bool = False
    kernels: Kernels = field(default_factory=Kernels)
    choose: Declaration | None = None  # It follows whichever checks ran.
    spec: str = ""  # Its path, for hints.

    def needs_same_weights(self) -> bool:
        return any(check.needs_same_weights for check in self.checks)

    def exact_names(self) -> list[str]:
        """Of the variants that are not lossy."""
        return [name for name, variant in self.variants.items() if not variant.lossy]

    def find(self, kind: type[AnyCheck]) -> AnyCheck | None:
        return next((check for check in self.checks if isinstance(check, kind)), None)

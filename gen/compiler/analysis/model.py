"""An analysed spec. Raw YAML stops here."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

# Plain data in which an Expression may stand for any number or boolean.
Options = dict[str, Any]
Harness = Literal["inline", "shared"]
Part = TypeVar("Part")


@dataclass(frozen=True)
class Lines:
    """Where a text stands in the user's files: the number of each of its lines."""

    file: str = ""
    numbers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Expression:
    text: str  # Safe to place wherever Python takes an argument.
    arguments: tuple[str, ...] = ()  # Params, inputs and the like that it uses.
    globals: frozenset[str] = frozenset()  # All other names that it uses.
    is_variants_own: bool = False  # Whether it uses a variant's imports or code.
    lines: Lines = field(default=Lines(), compare=False, repr=False)


@dataclass(frozen=True)
class Code:
    """Import statements, `code`, or an included file."""

    text: str
    defines: frozenset[str]
    uses: frozenset[str]
    modules: tuple[str, ...]  # The top-level packages that it imports.
    imports: frozenset[tuple[str, str]]  # (name, what it is), if bound only by imports.
    futures: tuple[str, ...] = ()
    origin: str | None = None
    at_top: str = ""  # A variant's text as it would stand outside its loader.
    lines: Lines = field(default=Lines(), compare=False, repr=False)


@dataclass(frozen=True)
class Input:
    name: str
    value: Expression | None = None
    shape: tuple[int | Expression, ...] | Expression | None = None
    dtype: str | None = None
    fill: str | float | Expression = "normal"
    range: tuple[float | Expression, ...] | None = None
    memory_format: str | None = None
    requires_grad: bool | Expression | None = None
    lines: Lines = field(default=Lines(), compare=False, repr=False)


@dataclass(frozen=True)
class Repeat:
    count: int | Expression
    layers: "Layers"


Layers = tuple[Expression | Repeat, ...]


@dataclass(frozen=True)
class Train:
    loss: Expression | None
    optimizers: tuple[Expression, ...]
    modules: dict[str, Expression]
    before_step: Expression | None  # Its text is statements.
    style: str | None  # None: backward and optimizers.
    update: Expression | None
    fresh_inputs: bool | Expression
    schedulers: tuple[Expression, ...] = ()
    accumulate: Options = field(default_factory=dict)  # One axis, with its count of pieces.


@dataclass(frozen=True)
class Variant:
    name: str
    code: tuple[Code, ...] = ()
    model: Expression | Layers | None = None
    inputs: dict[str, Expression] = field(default_factory=dict)
    call: Expression | None = None  # None: the model, called with all inputs.
    has_own_call: bool = False
    output: Expression | None = None
    has_own_output: bool = False
    train: Train | None = None
    weights: Expression | str | None = None
    device: str | None = None
    backend: str | None = None  # None: eager.
    options: Expression | Options | None = None
    wrap: str | None = None
    lossy: bool = False
    ranks: Options = field(default_factory=dict)
    settings: Options = field(default_factory=dict)
    checks: dict[str, Options] = field(default_factory=dict)
    known_failures: tuple[Options, ...] = ()

    @property
    def has_derived_model(self) -> bool:
        return any("model" in e.arguments for e in parts_of(self.model, Expression))

    @property
    def has_fresh_model(self) -> bool:
        return bool(self.model) and not self.has_derived_model


@dataclass(frozen=True)
class Spec:
    name: str
    description: str | None
    seed: int | Expression | None
    params: dict[str, Any]
    sweep: tuple[dict[str, list[Any]], ...]
    swept_expressions: dict[str, Options]  # Setting, then as spelled, then as Python.
    where: bool | Expression | None
    devices: tuple[str, ...]
    path: tuple[str, ...]
    code: tuple[Code, ...]
    let: dict[str, Expression]
    data: dict[str, Expression]
    inputs: tuple[Input, ...]
    model: Expression | Layers | None
    settings: Options
    variants: tuple[Variant, ...]
    checks: dict[str, Options]
    names: tuple[str, ...]  # Every name that a function may take, in their order.
    harness: Harness | None
    choose: dict[str, str]

    @property
    def has_ranks(self) -> bool:
        return any(variant.ranks for variant in self.variants)

    @property
    def trains(self) -> bool:
        return self.variants[0].train is not None


def parts_of(value: Any, kind: type[Part]) -> list[Part]:
    """Every instance of `kind` inside a piece of the model."""
    if isinstance(value, kind):
        return [value]
    if hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    held = value.values() if isinstance(value, dict) else value
    if isinstance(value, (dict, list, tuple)):
        return [found for item in held for found in parts_of(item, kind)]
    return []

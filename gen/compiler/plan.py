"""Deciding which functions a script has, what they are called and what they take."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .expressions import PROVIDED
from .features import features_of
from .model import Code, Expression, Spec, Train, Variant, parts_of
from .names import Names
from .packages import DISTRIBUTIONS, install_hint, third_party


@dataclass(frozen=True)
class Reference:
    name: str
    is_variants_own: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    macro: str  # In functions.j2.
    arguments: tuple[str, ...]
    body: Any


@dataclass(frozen=True)
class Loader:
    """A variant's imports and code, with all that needs them."""

    name: str
    code: tuple[Code, ...]
    functions: list[Function]
    table: dict[str, Any]


@dataclass
class Plan:
    spec: Spec
    names: Names
    definitions: list[Function | Loader] = field(default_factory=list)
    table: dict[str, Any] = field(default_factory=dict)
    made: dict[Any, Reference] = field(default_factory=dict)
    error_name: str | None = None  # Set if the spec's imports may be absent.

    @property
    def all_code(self) -> list[Code]:
        return parts_of(self.spec, Code)

    @property
    def modules(self) -> list[str]:
        return third_party(name for code in self.all_code for name in code.modules)

    @property
    def packages(self) -> list[str]:
        """The spec's own modules, and those that its backends import."""
        theirs = (
            name for feature in features_of(self.spec) for name in feature.modules
        )
        return list(dict.fromkeys([*self.modules, *theirs]))

    @property
    def dependencies(self) -> list[str]:
        known = DISTRIBUTIONS.keys() & self.packages
        return ["torch>=2.8", *sorted(DISTRIBUTIONS[name] for name in known)]

    @property
    def futures(self) -> list[str]:
        return sorted({line for code in self.all_code for line in code.futures})

    @property
    def provided(self) -> dict[str, str]:
        """The imports that the scenario uses without asking for them."""
        used = {"torch"}.union(
            *(e.globals for e in parts_of(self.spec, Expression)),
            *(c.uses for c in self.all_code),
        )
        models = [self.spec.model, *(variant.model for variant in self.spec.variants)]
        used |= {"nn"} if any(isinstance(model, tuple) for model in models) else set()
        imported = {name for code in self.spec.code for name, _ in code.imports} - {
            "torch"
        }
        return {
            k: line
            for k, line in PROVIDED.items()
            if k in used and (k not in imported or self.error_name)
        }

    @property
    def loop_names(self) -> list[str]:
        """For the layer and the count in a repeat."""
        used = [
            name
            for e in parts_of(self.spec, Expression)
            for name in (*e.arguments, *e.globals)
        ]
        return [
            next(
                n for n in (wish + "_" * i for i in itertools.count()) if n not in used
            )
            for wish in ("layer", "_")
        ]

    def is_hidden(self, name: str) -> bool:
        """Whether the spec gives a usual name another meaning."""
        redefined = any(
            name in code.defines and (name, f"torch.{name}") not in code.imports
            for code in self.all_code
        )
        return redefined or name in self.spec.names

    def function(
        self,
        wishes: tuple[str, ...],
        macro: str,
        body: Any,
        own: list[Function] | None = None,
        takes: Iterable[str] | None = None,
        assigns: Iterable[str] = (),
    ) -> Reference:
        expressions = parts_of(body, Expression)
        used = (
            dict.fromkeys(name for e in expressions for name in e.arguments)
            if takes is None
            else dict.fromkeys(takes)
        )
        order = [*self.spec.names, *used]
        arguments = tuple(
            sorted((k for k in used if k not in set(assigns)), key=order.index)
        )
        is_own = own is not None and any(e.is_variants_own for e in expressions)
        home: Any = own if is_own else self.definitions
        # Variants share the top-level call, and so its function.
        key = (wishes[0], arguments, repr(body), wishes if is_own else None)
        if key not in self.made:
            home.append(Function(self.names.fresh(*wishes), macro, arguments, body))
            self.made[key] = Reference(home[-1].name, is_own)
        return self.made[key]

    def model(
        self, wish: str, model: Any, own: list[Function] | None = None
    ) -> Reference:
        return self.function(
            (wish,), "sequential" if isinstance(model, tuple) else "returns", model, own
        )

    def call(self, variant: Variant, own: list[Function]) -> Reference:
        if variant.call is None:
            inputs = tuple(
                dict.fromkeys([*(i.name for i in self.spec.inputs), *variant.inputs])
            )
            return self.function(
                ("call_model", f"call_{variant.name}"),
                "call_model",
                inputs,
                takes=("model", *inputs),
            )
        wishes = (
            (variant.name, f"call_{variant.name}")
            if variant.has_own_call
            else ("work", f"{variant.name}_work")
        )
        return self.function(wishes, "returns", variant.call, own)

    def train(self, name: str, train: Train, own: list[Function]) -> dict[str, Any]:
        def define(
            wish: str, macro: str, body: Any, assigns: Iterable[str] = ()
        ) -> Any:
            return body and self.function(
                (wish, f"{name}_{wish}"), macro, body, own, assigns=assigns
            )

        table = present(
            style=train.style,
            modules=define("make_modules", "let", train.modules, train.modules),
            loss=define("compute_loss", "returns", train.loss),
            before_step=define("before_step", "statements", train.before_step),
            update=define("update", "returns", train.update),
            fresh_inputs=train.fresh_inputs or None,
        )
        if not train.style:
            table["optimizer"] = [
                define("make_optimizer", "returns", e) for e in train.optimizers
            ]
        return table

    def variant(self, variant: Variant) -> dict[str, Any]:
        own: list[Function] = []
        name, table = variant.name, dict[str, Any]()
        if variant.model:
            table["model"] = self.model(f"{name}_model", variant.model, own)
        if isinstance(variant.weights, Expression):
            table["weights"] = self.function(
                (f"{name}_weights",), "returns", variant.weights, own
            )
        elif variant.weights:
            table["weights"] = variant.weights
        if variant.inputs:
            added = [key for key in variant.inputs if key not in self.spec.names]
            reused = {
                key
                for e in variant.inputs.values()
                for key in e.arguments
                if key in added
            }
            body = {
                "values": variant.inputs,
                "named": [key for key in added if key in reused],
            }
            table["inputs"] = self.function(
                (f"{name}_inputs",), "own_inputs", body, own, assigns=added
            )
        table["call"] = self.call(variant, own)
        if variant.output:
            table["output"] = self.function(
                (f"{name}_output",), "returns", variant.output, own
            )
        if variant.train:
            table["train"] = self.train(name, variant.train, own)
        checks = {kind: options for kind, options in variant.checks.items() if options}
        table |= present(
            backend=variant.backend,
            options=variant.options,
            wrap=variant.wrap,
            device=variant.device,
            settings=variant.settings,
            checks=checks,
            known_failures=list(variant.known_failures),
        )
        if not variant.code:
            return table

        def is_own(value: Any) -> bool:
            return any(
                p.is_variants_own
                for p in parts_of(value, Expression) + parts_of(value, Reference)
            )

        inner = {key: value for key, value in table.items() if is_own(value)}
        loader = Loader(self.names.fresh(f"load_{name}"), variant.code, own, inner)
        self.definitions.append(loader)
        outer = {key: value for key, value in table.items() if key not in inner}
        if "settings" in inner:
            # Plain ones are needed before, and without, the variant's imports.
            outer |= present(
                settings={k: v for k, v in variant.settings.items() if not is_own(v)}
            )
        return {"load": Reference(loader.name)} | outer


def present(**entries: Any) -> dict[str, Any]:
    return {k: v for k, v in entries.items() if v or v is False}


def make_plan(spec: Spec, names: Names) -> Plan:
    plan = Plan(spec, names)
    if third_party(name for code in spec.code for name in code.modules):
        plan.error_name = names.fresh("LOAD_ERROR")
    plan.table = {"name": spec.name} | present(
        description=Reference("__doc__") if spec.description else None,
        modules={module: install_hint(module) for module in plan.packages},
        load_error=plan.error_name and Reference(plan.error_name),
        seed=spec.seed,
        params=spec.params,
        sweep=list(spec.sweep),
        swept_expressions=spec.swept_expressions,
        where=spec.where,
        devices=list(spec.devices),
        let=spec.let and plan.function(("derive",), "let", spec.let, assigns=spec.let),
        inputs=spec.inputs
        and plan.function(
            ("make_inputs",),
            "inputs",
            spec.inputs,
            assigns=[i.name for i in spec.inputs],
        ),
        keep_dtype=[
            i.name
            for i in spec.inputs
            if i.dtype and "int" not in i.dtype and i.dtype != "bool"
        ],
        requires_grad={
            i.name: i.requires_grad for i in spec.inputs if i.requires_grad is not None
        },
        model=spec.model and plan.model("make_model", spec.model),
        settings=spec.settings,
        trains=spec.variants[0].train and True,
    )
    plan.table["variants"] = {
        variant.name: plan.variant(variant) for variant in spec.variants
    }
    plan.table["checks"] = spec.checks
    return plan

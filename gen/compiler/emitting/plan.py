"""Deciding which functions a script has, what they are called and what they take."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ..analysis.checks import check_schemas
from ..analysis.expressions import PROVIDED, SPEC_FOLDER
from ..analysis.model import Code, Expression, Layers, Options, Spec, Train, Variant, parts_of
from ..analysis.python import has_statements, kernels_defined
from ..registry import Kind, Plugin, class_name, registered
from .fragments import homes
from .names import Names
from .packages import DISTRIBUTIONS, TIED_TO_TORCH, install_hint, third_party
from .space import followers, space_fields

Fields = dict[str, object]
Macro = Literal[
    "returns", "table", "call_model", "sequential", "statements", "let", "inputs", "own_inputs"
]


@dataclass(frozen=True)
class Reference:
    name: str
    is_variants_own: bool = False
    is_harness: bool = False


@dataclass(frozen=True)
class Construct:
    """A call of one of the harness's classes."""

    kind: str
    args: tuple[object, ...] = ()
    fields: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class Function:
    name: str
    macro: Macro  # In functions.j2.
    arguments: tuple[str, ...]
    body: object

    @property
    def is_expression(self) -> bool:
        return self.macro in ("returns", "call_model", "sequential")


@dataclass(frozen=True)
class Loader:
    """A variant's imports and code, with all that needs them."""

    name: str
    code: tuple[Code, ...]
    functions: list[Function]
    table: Fields


@dataclass
class Plan:
    spec: Spec
    names: Names
    definitions: list[Function | Loader] = field(default_factory=list)
    scenario: Construct = Construct("Scenario")
    made: dict[object, Reference] = field(default_factory=dict)
    plugins: dict[str, Plugin] = field(default_factory=dict)  # Of other packages, by symbol.
    error_name: str | None = None  # Set if the spec has imports or code to fail.

    @property
    def all_code(self) -> list[Code]:
        return parts_of(self.spec, Code)

    @property
    def modules(self) -> list[str]:
        return third_party(name for code in self.all_code for name in code.modules)

    @property
    def packages(self) -> list[str]:
        """The spec's own modules, and those that its backends and checks import."""
        used = [registered("backends")[v.backend] for v in self.spec.variants if v.backend]
        used += [registered("checks")[kind] for kind in self.spec.checks]
        theirs = [name for plugin in used for name in plugin.manifest.get("packages", ())]
        return list(dict.fromkeys([*self.modules, *theirs]))

    @property
    def dependencies(self) -> list[str]:
        known = DISTRIBUTIONS.keys() & self.packages
        return ["torch>=2.8", *sorted(DISTRIBUTIONS[name] for name in known)]

    @property
    def symbols(self) -> list[str]:
        """The harness's names that the scenario uses."""

        def named_in(value: object) -> list[str]:
            found = [r.name for r in parts_of(value, Reference) if r.is_harness]
            for made in parts_of(value, Construct):
                found += [made.kind, *named_in([made.args, made.fields])]
            return found

        return sorted(set(named_in([self.scenario, self.definitions])))

    def symbol_of(self, kind: Kind, name: str) -> str:
        """Another package's class is kept apart from any of ours that has its name."""
        plugin = registered(kind)[name]
        if not plugin.path:
            return plugin.symbol
        symbol = plugin.symbol
        while symbol in homes() or self.plugins.get(symbol, plugin) is not plugin:
            symbol += "_"
        self.plugins[symbol] = plugin
        return symbol

    @property
    def kernels(self) -> Construct | None:
        """Only what imports Triton, or a package that we do not know, can launch a kernel."""
        if set(self.modules) <= (DISTRIBUTIONS.keys() | TIED_TO_TORCH.keys()) - {"triton"}:
            return None
        defined = [name for code in self.all_code for name in kernels_defined(code.at_top)]
        return Construct("TritonKernels", (list(dict.fromkeys(defined)),) if defined else ())

    def may_use(self, module: str) -> bool:
        """Whether the spec's code imports it, or a package that might."""
        imported = [name for code in self.spec.code for name in code.modules]
        return module in imported or bool(third_party(imported))

    @property
    def futures(self) -> list[str]:
        return sorted({line for code in self.all_code for line in code.futures})

    @property
    def provided(self) -> dict[str, str]:
        """The imports that the scenario uses without asking for them."""
        used = {"torch"}.union(
            *(e.globals for e in parts_of(self.spec, Expression)), *(c.uses for c in self.all_code)
        )
        models = [self.spec.model, *(variant.model for variant in self.spec.variants)]
        used |= {"nn"} if any(isinstance(model, tuple) for model in models) else set()
        return {name: line for name, line in PROVIDED.items() if name in used}

    @property
    def uses_spec_folder(self) -> bool:
        used = [e.globals for e in parts_of(self.spec, Expression)]
        return any(SPEC_FOLDER in names for names in (*used, *(c.uses for c in self.all_code)))

    @property
    def loop_names(self) -> list[str]:
        """For the layer and the count in a repeat."""
        used = [
            name for e in parts_of(self.spec, Expression) for name in (*e.arguments, *e.globals)
        ]
        return [
            next(n for n in (wish + "_" * i for i in itertools.count()) if n not in used)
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
        macro: Macro,
        body: object,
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
        arguments = tuple(sorted((k for k in used if k not in set(assigns)), key=order.index))
        is_own = own is not None and any(e.is_variants_own for e in expressions)
        # Variants share the top-level call, and so its function.
        key = (wishes[0], arguments, repr(body), wishes if is_own else None)
        if key not in self.made:
            made = Function(self.names.fresh(*wishes), macro, arguments, body)
            (own if own is not None and is_own else self.definitions).append(made)
            self.made[key] = Reference(made.name, is_own)
        return self.made[key]

    def model(
        self, wish: str, model: Expression | Layers, own: list[Function] | None = None
    ) -> Reference:
        return self.function(
            (wish,), "sequential" if isinstance(model, tuple) else "returns", model, own
        )

    def call(self, variant: Variant, own: list[Function]) -> Reference:
        if variant.call is None:
            inputs = tuple(dict.fromkeys([*(i.name for i in self.spec.inputs), *variant.inputs]))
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

    def own_inputs(self, variant: Variant, own: list[Function]) -> Reference:
        added = [key for key in variant.inputs if key not in self.spec.names]
        reused = {key for e in variant.inputs.values() for key in e.arguments}
        body = {"values": variant.inputs, "named": [k for k in added if k in reused]}
        return self.function((f"{variant.name}_inputs",), "own_inputs", body, own, assigns=added)

    def train(self, name: str, train: Train, own: list[Function]) -> Construct:
        def define(wish: str, macro: Macro, body: object, assigns: Iterable[str] = ()) -> object:
            return body and self.function(
                (wish, f"{name}_{wish}"), macro, body, own, assigns=assigns
            )

        fields = present(
            style=train.style,
            modules=define("make_modules", "let", train.modules, train.modules),
            loss=define("compute_loss", "returns", train.loss),
            before_step=define("before_step", "statements", train.before_step),
            update=define("update", "returns", train.update),
            fresh_inputs=train.fresh_inputs or None,
        )
        if train.style:
            return Construct("FunctionalStep", (), fields)
        made = [define("make_optimizer", "returns", e) for e in train.optimizers]
        schedulers = [define("make_scheduler", "returns", e) for e in train.schedulers]
        fields |= {"optimizer": made} | present(scheduler=schedulers, accumulate=train.accumulate)
        # Code that is written by hand reduces the gradients there.
        fields |= present(reads_late=(train.before_step and self.spec.has_ranks) or None)
        return Construct("AccumulatingStep" if train.accumulate else "OptimizerStep", (), fields)

    def weights(self, variant: Variant, own: list[Function]) -> Construct | None:
        if isinstance(variant.weights, Expression):
            made = self.function((f"{variant.name}_weights",), "returns", variant.weights, own)
            return Construct("Rearranged", (made,))
        # An own model takes the baseline's weights by itself; the shared one must be told.
        if variant.weights or (self.spec.variants[0].has_fresh_model and not variant.model):
            return Construct(class_name(variant.weights or "by_name"))
        return None

    def variant_fields(self, variant: Variant, own: list[Function]) -> Fields:
        name = variant.name
        model = variant.model and self.model(f"{name}_model", variant.model, own)
        output_names = (
            (f"{name}_output",) if variant.has_own_output else ("settled", f"{name}_output")
        )
        return present(
            model=model and Construct("OwnModel", (model,)),
            weights=self.weights(variant, own),
            inputs=variant.inputs and Construct("OwnInputs", (self.own_inputs(variant, own),)),
            call=self.call(variant, own),
            output=variant.output and self.function(output_names, "returns", variant.output, own),
            train=variant.train and self.train(name, variant.train, own),
            backend=variant.backend
            and Reference(self.symbol_of("backends", variant.backend), is_harness=True),
            options=variant.options,
            wrap=variant.wrap,
            lossy=variant.lossy or None,
            side=variant.ranks and Construct("Ranks", (), variant.ranks),
            device=variant.device,
            settings=variant.settings,
            checks={k: check_fields(k, v) for k, v in variant.checks.items() if v},
            known_failures=variant.known_failures
            and Construct("KnownFailures", (list(variant.known_failures),)),
        )

    def variant(self, variant: Variant) -> Construct:
        own: list[Function] = []
        fields = self.variant_fields(variant, own)
        if not variant.code:
            return Construct("Variant", (), fields)
        inner = {key: value for key, value in fields.items() if is_variants_own(value)}
        loader = Loader(self.names.fresh(f"load_{variant.name}"), variant.code, own, inner)
        self.definitions.append(loader)
        outer = {key: value for key, value in fields.items() if key not in inner}
        # Plain settings are needed before, and without, the variant's imports.
        outer |= present(
            settings={k: v for k, v in variant.settings.items() if not is_variants_own(v)}
        )
        return Construct("Variant", (), {"load": Reference(loader.name)} | outer)

    def check(self, kind: str, options: Options) -> Construct:
        name = self.symbol_of("checks", kind)
        if self.spec.trains and name not in self.plugins and f"Training{name}" in homes():
            name = f"Training{name}"
        fields = check_fields(kind, options)
        if check_schemas()[kind].get("x-varies-inputs"):
            fields["space"] = Construct(
                "Space", (), present(**space_fields(self.spec), follow=self.follow())
            )
        if check_schemas()[kind].get("x-follows-inputs"):
            fields |= present(followers={given.name: given.value for given in followers(self.spec)})
        return Construct(name, (), fields)

    def follow(self) -> Reference | None:
        if not (inputs := followers(self.spec)):
            return None
        return self.function(("remake_inputs",), "inputs", inputs, assigns=[i.name for i in inputs])

    def shared_functions(self) -> Fields:
        spec, names = self.spec, [i.name for i in self.spec.inputs]
        return present(
            let=spec.let and self.function(("derive",), "let", spec.let, assigns=spec.let),
            data=spec.data
            and Construct("Data", (self.function(("load_data",), "table", spec.data),)),
            inputs=spec.inputs
            and self.function(("make_inputs",), "inputs", spec.inputs, assigns=names),
            model=spec.model and self.model("make_model", spec.model),
        )


def is_variants_own(value: object) -> bool:
    parts: list[Expression | Reference] = [
        *parts_of(value, Expression),
        *parts_of(value, Reference),
    ]
    return any(part.is_variants_own for part in parts)


def present(**entries: object) -> Fields:
    return {k: v for k, v in entries.items() if v or v is False}


def check_fields(kind: str, options: Options) -> Fields:
    """`x-class` in the schema names the class of an option that has code of its own."""
    fields: Fields = {}
    for key, value in options.items():
        if key == "assert":
            fields["asserts"] = Construct("Assertions", (value,)) if value else None
        elif name := check_schemas()[kind]["properties"][key].get("x-class"):
            fields[key] = Construct(name, (value,))
        else:
            fields[key] = value
    return fields


def make_plan(spec: Spec, names: Names) -> Plan:
    plan = Plan(spec, names)
    if any(has_statements(code.text) for code in spec.code):
        plan.error_name = names.fresh("LOAD_ERROR")
    fields = present(
        name=spec.name,
        description=Reference("__doc__") if spec.description else None,
        modules={module: install_hint(module) for module in plan.packages},
        load_error=plan.error_name and Reference(plan.error_name),
        seed=spec.seed,
        params=spec.params,
        sweep=list(spec.sweep),
        swept_expressions=spec.swept_expressions,
        where=spec.where,
        devices=list(spec.devices),
        **plan.shared_functions(),
        keep_dtype=[
            i.name for i in spec.inputs if i.dtype and "int" not in i.dtype and i.dtype != "bool"
        ],
        requires_grad={i.name: i.requires_grad for i in spec.inputs if i.requires_grad is not None},
        settings=spec.settings,
        trains=spec.trains or None,
        kernels=plan.kernels,
        variants={variant.name: plan.variant(variant) for variant in spec.variants},
        checks=[plan.check(*item) for item in spec.checks.items()],
        choose=spec.choose and Construct("Choose", (), dict(spec.choose)),
    )
    plan.scenario = Construct("Scenario", (), fields)
    return plan

"""Deciding what a repro holds: the scenario's own functions, driven as a run drove them.

Where plain torch cannot do a thing in a line, the harness's own definition is linked in.
"""

import ast
import re
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ...runtime.core.results import Record, Status
from ...runtime.core.seeds import BATCH_STRIDE, DATA_OFFSET, TRIAL_STRIDE, upstream_seed
from ..analysis.model import Code, Expression, Spec, Variant, parts_of
from .backends import Recipe, recipe_for
from .formatting import formatted, laid_out
from .link import excerpt, import_lines, names_in
from .literals import literal, without_blank_lines
from .names import Names
from .plan import Construct, Fields, Function, Plan, Reference
from .rename import rename_globals
from .repro_facts import Facts, SideFacts, ValueFacts
from .space import followers

OWN_CODE_ENDS = "# The own code of the spec ends here."
LINKED_HERE = "# What is linked goes here."
REPRO_SIGNATURE = "# Written by `specgen repro`"
LOCALS = "expected actual work Work initial before losses step storages master masters pure weight ends upstream example tensors form held data schedulers"


@dataclass
class Subject:
    """The tensor that the check compared."""

    part: str
    path: str

    @property
    def name(self) -> str:
        return re.sub(r"^(input|let|module|attribute|gradient of) ", "", self.path)

    @property
    def is_in_model(self) -> bool:
        is_weight = self.name == self.path or self.path.startswith("gradient of ")
        return self.part in ("state", "gradients") and is_weight

    @property
    def is_gradient(self) -> bool:
        return self.part == "gradients" or self.path.startswith("gradient of ")


@dataclass
class Side:
    variant: Variant
    facts: SideFacts
    contexts: list[Expression]
    fields: Fields  # As in the script's Variant.
    own: list[Function]  # Those that need the variant's code.

    @property
    def settings(self) -> dict[str, Any]:
        return self.facts.get("settings", {"mode": "eval"})

    @property
    def device(self) -> str:
        return self.facts["device"]

    @property
    def autocast(self) -> str | None:
        given: str | None = self.settings.get("autocast")
        return given if given and given != "off" else None

    @property
    def train(self) -> Fields:
        return cast(Construct, self.fields["train"]).fields if self.variant.train else {}

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.variant.backend, self.variant.options)

    @property
    def wraps_model(self) -> bool:
        has_others = self.recipe.of_module or self.recipe.of_function
        return bool(self.recipe.of_model and (self.variant.wrap == "model" or not has_others))

    def conversion(self, dtype: str | None) -> str:
        """The arguments of Tensor.to, if any."""
        moved = [] if self.device == "cpu" else [literal(self.device)]
        return ", ".join([*moved, f"torch.{dtype}"] if dtype else moved)

    def holds_tensors(self, name: str) -> bool:
        found = self.value(name)
        return not found or found["kind"] in ("tensor", "nested")

    @property
    def is_taken_apart(self) -> bool:
        kinds = [found["kind"] for found in self.facts.get("values", {}).values()]
        return "nested" in kinds and not self.recipe.takes_nested

    def value(self, name: str) -> ValueFacts | None:
        return self.facts.get("values", {}).get(name)


@dataclass
class Repro:
    """What the template asks for as it goes: it notes which functions and links are used."""

    plan: Plan
    facts: Facts
    defined: set[str] = field(default_factory=set)
    linked: dict[str, str] = field(default_factory=dict)  # The name here of each.

    def function(self, reference: Reference, side: Side | None = None) -> Function:
        known = [*self.plan.definitions, *(side.own if side else ())]
        return next(f for f in known if isinstance(f, Function) and f.name == reference.name)

    def define(self, function: Function) -> bool:
        """Whether it is still to be defined."""
        is_new = function.name not in self.defined
        self.defined.add(function.name)
        return is_new

    def link(self, symbol: str) -> str:
        if symbol not in self.linked:
            self.linked[symbol] = self.plan.names.fresh(symbol)
        return self.linked[symbol]

    def linked_text(self, taken: set[str]) -> str:
        fragments = excerpt(list(self.linked))
        renames = {k: v for k, v in self.linked.items() if k != v}
        for name in sorted(names_in(fragments) & taken - {"torch"} - self.linked.keys()):
            renames[name] = self.plan.names.fresh(name)
        bodies = [rename_globals(fragment.body, renames) for fragment in fragments]
        return "\n".join([import_lines(fragments, {("torch", "torch")}, renames), *bodies])


def side_of(plan: Plan, variant: Variant, record: Record, facts: Facts) -> Side:
    spec, own = plan.spec, list[Function]()
    swept = spec.swept_expressions.get("context", {}).get(str(record["case"].get("context")))
    contexts: Any = variant.settings.get("context", swept or spec.settings.get("context", []))
    found = SideFacts(is_module=bool(spec.model or variant.model)) | facts["sides"][variant.name]
    return Side(variant, found, contexts, plan.variant_fields(variant, own), own)


def as_compared(record: Record) -> Record:
    """A counterexample is a trial of equivalence, on other inputs."""
    if record["check"] != "stress":
        return record
    status = record["status"] if "path" in record["metrics"] else Status.ERROR
    part = str(record["metrics"]["compared"])
    return record | Record(check="equivalence", part=part, status=status)


def render_repro(spec: Spec, title: Record, folder: str) -> str:
    record = as_compared(title)
    metrics: dict[str, Any] = dict(record["metrics"])
    facts: Facts = metrics["facts"]
    variants = [variant for variant in spec.variants if variant.name in facts["sides"]]
    status = record["status"]
    has_raised = status == Status.ERROR or (status == Status.XFAIL and "path" not in metrics)
    if has_raised and not any(variant.has_fresh_model for variant in variants):
        variants = variants[-1:]
    spec = replace(spec, variants=tuple(variants), checks={}, where=None)
    users = {*spec.names, *(name for code in parts_of(spec, Code) for name in code.defines)}
    users |= {name for v in variants for name in (*v.inputs, *(v.train.modules if v.train else ()))}
    plan = Plan(spec, Names({*users, "output", "loss"}))
    shared, repro = plan.shared_functions(), Repro(plan, facts)
    sides = [side_of(plan, variant, record, facts) for variant in variants]
    used = {name for e in parts_of(spec, Expression) for name in e.arguments}
    if any(variant.call is None for variant in variants):
        used |= {given.name for given in spec.inputs}.union(*(v.inputs for v in variants))
    stress = facts.get("stress")
    trial_seed = facts["seed"] + TRIAL_STRIDE * (metrics.get("trial", 1) - 1)
    text = laid_out(
        "repro.py.j2",
        signature=REPRO_SIGNATURE,
        own_code_ends=OWN_CODE_ENDS,
        linked_here=LINKED_HERE,
        spec=spec,
        folder=folder,
        data_offset=DATA_OFFSET,
        plan=plan,
        repro=repro,
        shared=shared,
        record=record,
        title=title,
        follow=plan.follow() if stress and None in stress["edits"] else None,
        following=[given.name for given in followers(spec)],
        metrics=metrics,
        facts=facts,
        sides=sides,
        used=used,
        has_raised=has_raised,
        is_scoped=has_clashing_code(spec),
        differing=[k for k, v in sides[0].settings.items() if sides[-1].settings.get(k) != v],
        subject=Subject(record["part"], metrics.get("path", "output")),
        params={name: value for name, value in facts["params"].items() if name in used},
        trial_seed=stress["seed"] if stress else trial_seed,
        is_call=lambda text: isinstance(ast.parse(text, mode="eval").body, ast.Call),
        upstream_seed=upstream_seed,
        batch_stride=BATCH_STRIDE,
        name={wish: plan.names.fresh(wish) for wish in LOCALS.split()},
        optimizers=[plan.names.fresh(f"optimizer{i or ''}") for i in range(most_optimizers(spec))],
    )
    own, _, rest = text.rpartition(OWN_CODE_ENDS)
    rest = re.sub(r"\n(?=# )", "\n\n", without_blank_lines(rest))
    ours = plan.names.taken - Names(()).taken
    linked = repro.linked_text(users | ours) if repro.linked else ""
    return formatted(own + rest.replace(LINKED_HERE, linked, 1))


def has_clashing_code(spec: Spec) -> bool:
    """Then each side stands in a function, as a variant's names are its own."""
    shared = {name for code in spec.code for name in code.defines | code.uses}
    shared |= {
        name for e in parts_of(spec, Expression) if not e.is_variants_own for name in e.globals
    }
    imported = {pair[0] for code in parts_of(spec, Code) for pair in code.imports}
    own = {name for v in spec.variants for code in v.code for name in code.defines}
    return bool(own & shared - imported)


def most_optimizers(spec: Spec) -> int:
    return max((len(v.train.optimizers) for v in spec.variants if v.train), default=0)

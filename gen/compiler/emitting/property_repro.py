"""A repro of one broken property."""

from dataclasses import replace
from typing import Any

from ...runtime.core.results import Record
from ..analysis.model import Code, Spec, parts_of
from .formatting import formatted, laid_out
from .names import Names
from .plan import Function, Plan
from .repro import REPRO_SIGNATURE

OWN_NAMES = "saved given use run arranged plain state outputs tensors numbers made build train"


def render_property(spec: Spec, record: Record, saved: str, folder: str) -> str:
    variant = next(variant for variant in spec.variants if variant.name == record["variant"])
    options = spec.checks[record["check"]] | variant.checks.get(record["check"], {})
    spec = replace(
        spec,
        variants=(variant,),
        inputs=tuple(replace(i, shape=None, value=None) for i in spec.inputs),
        checks={},
    )
    users = {*spec.names, *(name for code in parts_of(spec, Code) for name in code.defines)}
    plan, own = Plan(spec, Names(users)), list[Function]()
    functions: dict[str, Any] = {"call": plan.call(variant, own)}
    if spec.let:
        functions["let"] = plan.function(("derive",), "let", spec.let, assigns=spec.let)
    models = (
        [plan.model("make_model", spec.model)] if spec.model and not variant.has_fresh_model else []
    )
    models += [plan.model(f"{variant.name}_model", variant.model, own)] if variant.model else []
    if variant.output:
        functions["output"] = plan.function(("settled",), "returns", variant.output, own)
    if record["part"] == "incremental":
        functions["step"] = plan.function(("step",), "returns", options["incremental"]["call"], own)
    steps = variant.train if record["part"] == "resumed" else None
    train = steps and plan.train(variant.name, steps, own).fields
    text = laid_out(
        "property.py.j2",
        signature=REPRO_SIGNATURE,
        spec=spec,
        plan=plan,
        folder=folder,
        record=record,
        variant=variant,
        facts=record["metrics"]["facts"],
        saved=saved,
        definitions=[*plan.definitions, *own],
        made=functions,
        models=models,
        train=train,
        name={wish: plan.names.fresh(wish) for wish in OWN_NAMES.split()},
    )
    return formatted(text)

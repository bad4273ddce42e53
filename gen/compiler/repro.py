"""Deciding what a repro holds. Its statements are written by repro.py.j2."""

import ast
import re
from dataclasses import dataclass, replace
from typing import Any

from ..errors import Fault
from ..templates.core.seeds import BATCH_STRIDE, TRIAL_STRIDE, upstream_seed
from .backends import BACKENDS, Recipe
from .literals import without_blank_lines
from .model import Code, Expression, Spec, Variant, parts_of
from .names import Names
from .plan import Plan
from .render import environment, formatted

OWN_CODE_ENDS = "# The own code of the spec ends here."
REPRO_SIGNATURE = "# Written by `specgen repro`"


@dataclass(frozen=True)
class Side:
    variant: Variant
    settings: dict[str, Any]
    device: str
    is_module: bool
    contexts: list[Expression]
    upstream: list[str]  # The outputs that backward starts from.

    @property
    def is_derived(self) -> bool:
        return any(
            "model" in e.arguments for e in parts_of(self.variant.model, Expression)
        )

    @property
    def recipe(self) -> Recipe:
        return (
            BACKENDS[self.variant.backend].recipe if self.variant.backend else Recipe()
        )

    @property
    def wraps_model(self) -> bool:
        has_others = self.recipe.of_module or self.recipe.of_function
        return bool(
            self.recipe.of_model and (self.variant.wrap == "model" or not has_others)
        )

    @property
    def is_fresh(self) -> bool:
        return bool(self.variant.model) and not self.is_derived

    @property
    def autocast(self) -> str | None:
        given = self.settings.get("autocast")
        half: str | None = given if given not in (False, "off") else None
        return half or ("float16" if self.settings.get("amp") == "O1" else None)

    @property
    def loss_scale(self) -> float | str | None:
        is_half = self.settings.get("amp") == "O1" and self.autocast == "float16"
        return self.settings.get("loss_scale") or ("dynamic" if is_half else None)


def side_of(spec: Spec, name: str, record: dict[str, Any]) -> Side:
    variant = next(variant for variant in spec.variants if variant.name == name)
    facts = record["facts"]["sides"].get(name, {})
    settings = facts.get("settings", {"mode": "eval"})
    unsupported = {
        "a functional style": variant.train and variant.train.style,
        f"the {variant.backend} backend": variant.backend
        and BACKENDS[variant.backend].recipe == Recipe(),
        "amp O2 or O3": settings.get("amp") in ("O2", "O3"),
        "the in-place fx pass, which is specgen's own": variant.backend == "fx"
        and variant.options,
    }
    for what in (what for what, is_used in unsupported.items() if is_used):
        raise Fault(f"a repro cannot hold {what}; share the generated script instead")
    swept = spec.swept_expressions.get("context", {}).get(
        str(record["case"].get("context"))
    )
    contexts: Any = variant.settings.get(
        "context", swept or spec.settings.get("context", [])
    )
    is_module = (
        facts.get("model", {"kind": "module" * bool(spec.model or variant.model)})[
            "kind"
        ]
        == "module"
    )
    return Side(
        variant,
        settings,
        facts.get("device", record["device"]),
        is_module,
        contexts,
        facts.get("upstream", []),
    )


def render_repro(spec: Spec, record: dict[str, Any]) -> str:
    names = dict.fromkeys([spec.variants[0].name, record["variant"]])
    sides = [side_of(spec, name, record) for name in names]
    has_raised = record["status"] == "error" or (
        record["status"] == "xfail" and "path" not in record["metrics"]
    )
    if has_raised and not (sides[-1].is_fresh or sides[0].is_fresh):
        sides = sides[-1:]
    kept = replace(
        spec, variants=tuple(side.variant for side in sides), checks={}, where=None
    )
    taken = [
        *spec.names,
        *(name for code in parts_of(kept, Code) for name in code.defines),
    ]
    plan = Plan(kept, Names(taken))
    used = {name for e in parts_of(kept, Expression) for name in e.arguments}
    facts, path = record["facts"], record["metrics"].get("path", "output")
    most_optimizers = max(
        (len(v.train.optimizers) for v in kept.variants if v.train), default=0
    )
    text = (
        environment()
        .get_template("repro.py.j2")
        .render(
            signature=REPRO_SIGNATURE,
            spec=kept,
            plan=plan,
            record=record,
            sides=sides,
            has_raised=has_raised,
            path=path,
            subject=re.sub(r"^(input|let|module|attribute|gradient of) ", "", path),
            params={
                name: value for name, value in facts["params"].items() if name in used
            },
            used=used,
            kinds=facts["values"],
            seed=facts["seed"],
            options=facts["sides"].get(record["variant"], {}).get("options", {}),
            upstream_seed=upstream_seed,
            is_call=lambda text: isinstance(
                ast.parse(text, mode="eval").body, ast.Call
            ),
            own_code_ends=OWN_CODE_ENDS,
            optimizer_names=[
                plan.names.fresh(f"optimizer{index or ''}")
                for index in range(most_optimizers)
            ],
            draw_seed=facts["seed"]
            + TRIAL_STRIDE * (record["metrics"].get("trial", 1) - 1),
            batch_stride=BATCH_STRIDE,
            name={
                wish: plan.names.fresh(wish)
                for wish in "draw make_model expected actual work initial before losses backward scaler step Work".split()
            },
        )
    )
    own, _, rest = text.rpartition(OWN_CODE_ENDS)
    return formatted(
        own + re.sub(r"\n(?=# )", "\n\n", without_blank_lines(rest)), line_length=100
    )

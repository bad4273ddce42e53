"""A repro of the one region that explain found."""

import re
from typing import Any

from ...runtime.core.results import Record
from ..analysis.model import Expression, Spec, Variant
from .backends import Recipe, recipe_for
from .formatting import formatted, laid_out
from .literals import literal
from .names import Names
from .plan import Plan
from .repro import REPRO_SIGNATURE
from .repro_facts import RegionFacts


def building(variant: Variant, recipe: Recipe, stage: str) -> str:
    """The region through the variant's backend, or no further than a stage of it."""
    options = variant.options.text if isinstance(variant.options, Expression) else ""
    options = options or (literal(variant.options) if variant.options else "")
    blanks = {
        "options": f", backend={stage!r}" if stage else options and f", **{options}",
        "subject": "region" if recipe.of_function else "Region()",
        "example": "example",
        "dtype": "float32",
    }
    return (recipe.of_function or recipe.of_module or recipe.of_model or "") % blanks


def render_region(spec: Spec, record: Record, facts: RegionFacts, inputs: str, folder: str) -> str:
    variant = next(variant for variant in spec.variants if variant.name == record["variant"])
    is_built = "region" in facts["functions"]
    recipe = recipe_for(variant.backend if is_built else None)
    bodies = "\n".join(facts["functions"].values())
    places: Any = record["metrics"]["places"]
    text = laid_out(
        "region.py.j2",
        signature=REPRO_SIGNATURE,
        spec=spec,
        plan=Plan(spec, Names(())),
        record=record,
        place=places[0],
        variant=variant,
        facts=facts,
        inputs=inputs,
        folder=folder,
        bodies=bodies,
        recipe=recipe,
        built=building(variant, recipe, facts.get("stage", "")),
        names=", ".join(f"x{index}" for index in facts["arguments"].get("region", ())),
        # The spec's code registers its own operators, and defines its own compiler.
        code=bool(re.search(r"torch\.ops\.(?!aten\.)", bodies))
        or (is_built and isinstance(variant.options, Expression)),
    )
    return formatted(text)

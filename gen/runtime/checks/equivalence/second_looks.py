"""Trials on which the variants are built again, eagerly, from other inputs or weights."""

import contextlib
from dataclasses import replace

import torch

from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.scope import wanted
from ...values.constants import constants_of, shake
from ...values.copying import Copier
from .sides import Sides


def rebuilt(sides: Sides, draw: Draw) -> Sides:
    return replace(sides, lineup=Lineup(sides.lineup.case.redrawn(draw), is_eager=True))


def is_built_from_inputs(sides: Sides) -> bool:
    scenario = sides.lineup.scenario
    taken = set(wanted(scenario.model)) if scenario.model else set()
    for variant in (sides.baseline.variant, sides.variant.variant):
        for preparation in filter(None, (variant.model, variant.weights)):
            taken |= preparation.needs()
    return bool(taken & sides.lineup.case.draw().inputs.keys())


def with_shaken_constants(sides: Sides) -> tuple[Sides, list[str]] | None:
    """And their names, if the baseline has some, and the variant could treat them otherwise."""
    first, second = sides.baseline.variant, sides.variant.variant
    if sides.first == sides.second or not (
        first.model or second.model or first.call is not second.call
    ):
        return None
    sides.baseline.initial.restore()
    draw, names = sides.lineup.case.draw(), list(constants_of(sides.baseline.weights.model))
    modules = {k: v for k, v in draw.values.items() if isinstance(v, torch.nn.Module)}
    names += [f"{key}.{name}" for key in modules for name in constants_of(modules[key])]
    if not names:
        return None
    model, modules = Copier().tree([draw.model, modules])
    for shaken in (model, *modules.values()):
        shake(constants_of(shaken))
    other = rebuilt(sides, replace(draw, model=model, values=draw.values | modules, is_shaken=True))
    with contextlib.suppress(*FAILURES):
        other.lineup.prepared(other.first)
        return other, names
    return None

"""Trials on which the variants are built again, eagerly, from other inputs or weights."""

import contextlib
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...core.account import first_few
from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.scope import wanted
from ...values.constants import constants_of, shake_constants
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


def modules_in(draw: Draw) -> dict[str, torch.nn.Module]:
    return {k: v for k, v in draw.values.items() if isinstance(v, torch.nn.Module)}


def outside_weights(sides: Sides) -> dict[str, torch.Tensor]:
    state = sides.baseline.weights.state()
    return {name: state[name] for name in sides.baseline.weights.outside_names()}


def constant_names(sides: Sides, in_full: bool = False) -> list[str]:
    """`in_full` puts the name of a `let` module before those of its own."""
    sides.baseline.start(sides.lineup.case.draw(), compared=True)
    names = list(constants_of(sides.baseline.weights.model))
    names += constants_of(types.SimpleNamespace(**outside_weights(sides)))
    for key, module in modules_in(sides.lineup.case.draw()).items():
        names += [f"{key}.{name}" if in_full else name for name in constants_of(module)]
    return names


def shaken(draw: Draw, shake: Callable[[Any], None]) -> Draw:
    model, modules = Copier().tree([draw.model, modules_in(draw)])
    for one in (model, *modules.values()):
        shake(one)
    return replace(draw, model=model, values=draw.values | modules, shake=shake)


def only_while_constant(names: list[str], reason: str | None) -> str:
    return f"it agrees only while these are constant: {first_few(names)}; shaken, {reason}"


def with_shaken_constants(sides: Sides) -> tuple[Sides, list[str]] | None:
    """And their names, if the baseline has some, and the variant could treat them otherwise."""
    first, second = sides.baseline.variant, sides.variant.variant
    if sides.is_across:  # A peer builds nothing again, and a backend may hold its own weights.
        may_differ = sides.is_remote and sides.baseline.backend.name == "eager"
    else:
        has_own_code = first.model or second.model or second.load or first.call is not second.call
        may_differ = bool(sides.first != sides.second and has_own_code)
    if not (may_differ and (names := constant_names(sides, in_full=True))):
        return None
    if sides.is_across:
        return sides, names
    other = rebuilt(sides, shaken(sides.lineup.case.draw(), shake_constants))
    with contextlib.suppress(*FAILURES):
        other.lineup.prepared(other.first)
        return other, names
    return None

"""Trials on which the variants are built again, eagerly, from other inputs or weights."""

import contextlib
import types
from dataclasses import replace

import torch

from ...core.account import first_few
from ...core.case import Case
from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.scope import Scope, wanted
from ...core.side import remade
from ...values.constants import constants_of, shake_constants
from ...values.copying import Copier
from ...values.trees import tensors_in
from .sides import Sides


def rebuilt(sides: Sides, draw: Draw) -> Sides:
    case = remade(Case.redrawn, sides.lineup.case, draw)
    return replace(sides, lineup=Lineup(case, is_eager=True))


def is_built_from_inputs(sides: Sides) -> bool:
    scenario = sides.lineup.scenario
    taken = set(wanted(scenario.model)) if scenario.model else set()
    for variant in (sides.baseline.variant, sides.variant.variant):
        for preparation in filter(None, (variant.model, variant.weights)):
            taken |= preparation.needs()
    return bool(taken & sides.lineup.case.draw().inputs.keys())


def modules_in(draw: Draw) -> Scope:
    """And the other `let` values that hold weights."""

    def has_weights(value: object) -> bool:
        is_trained = (tensor.requires_grad for tensor in tensors_in(value).values())
        return isinstance(value, torch.nn.Module) or any(is_trained)

    return {k: draw.values[k] for k in draw.changeable if has_weights(draw.values[k])}


def constants_on(lineup: Lineup, name: str, in_full: bool) -> list[str]:
    (prepared := lineup.prepared(name)).start(lineup.case.draw(), compared=True)
    state, names = prepared.weights.state(), list(constants_of(prepared.weights.model))
    outside = {key: state[key] for key in prepared.weights.outside_names()}
    names += constants_of(types.SimpleNamespace(**outside))
    for key, module in modules_in(lineup.case.draw()).items():
        names += [f"{key}.{own}".rstrip(".") if in_full else own for own in constants_of(module)]
    return names


def constant_names(sides: Sides, in_full: bool = False) -> list[str]:
    """The first side's. `in_full` puts the name of a `let` module before those of its own."""
    return sides.lineup.visit(sides.first, constants_on, in_full)


def shaken(draw: Draw, options: Scope) -> Draw:
    title, supervisor = f"{draw.title}; shaken {options}", draw.supervisor

    def shake(one: object, prefix: str = "") -> None:
        constants = {prefix + name: tensor for name, tensor in constants_of(one).items()}
        shake_constants(one, **options)
        supervisor.share_weights(("shaken", title), constants)  # Their order may differ.

    model, modules = Copier().tree([draw.model, modules_in(draw)])
    shake(model)
    for name, module in modules.items():
        shake(module, f"{name}.")
    return replace(draw, title=title, model=model, values=draw.values | modules, shake=shake)


def only_while_constant(names: list[str], reason: str | None) -> str:
    return f"it agrees only while these are constant: {first_few(names)}; shaken, {reason}"


def with_shaken_constants(sides: Sides) -> tuple[Sides, list[str]] | None:
    """And their names, if the baseline has some, and the variant could treat them otherwise."""
    first, second = sides.baseline.variant, sides.variant.variant
    has_own_code = first.model or second.model or second.load or first.call is not second.call
    is_apart = bool(sides.lineup.side(sides.first).stand_in)
    may_differ = sides.first != sides.second and (has_own_code or is_apart)
    if not (may_differ and (names := constant_names(sides, in_full=True))):
        return None
    other = rebuilt(sides, remade(shaken, sides.lineup.case.draw(), {}))
    with contextlib.suppress(*FAILURES):
        other.lineup.prepared(other.first)
        return other, names
    return None

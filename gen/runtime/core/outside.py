"""Weights that the work reaches by itself: through a closure, a global, a partial or a method.

They cannot be given copies, so they are put back before each run instead.
"""

import copy
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..values.constants import constants_of
from ..values.kinds import identical, is_plain
from ..values.trees import Tensors, named_state, unwrapped
from .touches import Touched, widen_in_place


@dataclass(eq=False)
class Outside:
    """Of one prepared variant."""

    kept: dict[str, Touched] = field(default_factory=dict)  # Weights, and what each call moves.
    constants: dict[int, Touched] = field(default_factory=dict)  # Only read. By their ids.
    widened: list[Touched] = field(default_factory=list)  # A referee's constants.

    def keep(self, found: Touched) -> None:
        if not any(found.holder is other.holder for other in self.kept.values()):
            names = (f"{found.name}{number or ''}" for number in range(len(self.kept) + 1))
            self.kept[next(name for name in names if name not in self.kept)] = found

    def holders(self) -> list[object]:
        return [found.holder for found in self.kept.values()]

    def state(self) -> Tensors:
        return {
            f"{name}.{key}".rstrip("."): tensor
            for name, found in self.kept.items()
            for key, tensor in named_state(found.holder).items()
        }

    def put_back(self) -> None:
        for found in reversed([*self.kept.values(), *self.widened]):
            found.put_back()

    def widen(self) -> None:
        for found in (*self.kept.values(), *self.widened):
            widen_in_place(found.holder)


@dataclass
class Surroundings:
    """What all variants of a run have found outside."""

    are_borrowed: bool = False  # From a caller, who gets them back as they were.
    are_paired: bool = True  # With the baseline's, unless each variant is held against itself.
    used: dict[Outside, None] = field(default_factory=dict)  # Since they were last put back.
    scratch: dict[int, Touched] = field(default_factory=dict)
    # The variants, each with whether it had a backward, that reach nothing in this case.
    self_contained: set[tuple[str, bool]] = field(default_factory=set)

    def put_back(self) -> None:
        while self.used:
            self.used.popitem()[0].put_back()

    def end_case(self) -> None:
        self.put_back()
        self.self_contained.clear()

    def end_run(self) -> None:
        self.put_back()
        for found in self.scratch.values():
            found.put_back()


def has_values_of(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if not (is_plain(ours) and is_plain(theirs)):
        return identical(ours, theirs)
    is_alike = ours.shape == theirs.shape and ours.is_floating_point() == theirs.is_floating_point()
    narrow = min(ours.dtype, theirs.dtype, key=lambda dtype: dtype.itemsize)
    return is_alike and identical(*(t.detach().to("cpu", narrow) for t in (ours, theirs)))


def names_by_value(ours: Tensors, theirs: Tensors) -> dict[str, str]:
    """For each of our names, that of the baseline's tensor with the same values."""

    def likeness(own: str, other: str) -> tuple[bool, ...]:
        ends = (unwrapped(name).split(".")[::-1] for name in (own, other))
        is_same_kind = ours[own].requires_grad == theirs[other].requires_grad
        return (
            ours[own] is theirs[other],
            is_same_kind,
            *(a == b for a, b in zip(*ends, strict=False)),
        )

    pairs = [
        (own, other) for own in ours for other in theirs if ours[own].shape == theirs[other].shape
    ]
    found: dict[str, str] = {}
    # Ones and zeros are alike in many, which their names and then their order tell apart.
    for own, other in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
        if (
            own not in found
            and other not in found.values()
            and has_values_of(ours[own], theirs[other])
        ):
            found[own] = other
    return found


def shaken_copies(weights: Tensors, shake: Callable[[Any], None]) -> Tensors:
    constants = constants_of(
        types.SimpleNamespace(**{k: v for k, v in weights.items() if " " not in k})
    )
    copies = {name: copy.deepcopy(tensor) for name, tensor in constants.items()}
    shake(types.SimpleNamespace(**copies))
    return {
        name: made.detach() for name, made in copies.items() if not identical(made, weights[name])
    }

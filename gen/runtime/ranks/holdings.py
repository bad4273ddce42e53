"""Which elements of the baseline's weights one rank holds, and where in its own."""

import math
from importlib import import_module
from typing import NamedTuple

import torch

from ..core.errors import Refusal
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..values.trees import Tensors, named_state, unwrapped
from .share import Window


class Holding(NamedTuple):
    """Of one of the baseline's weights, in one of the rank's. Without places, all of it."""

    source: str
    shape: tuple[int, ...]  # The baseline's.
    ours: torch.Tensor | None = None  # Places in the flattened tensors.
    theirs: torch.Tensor | None = None


def baseline_weights(lineup: Lineup, name: str) -> Tensors:
    if name != lineup.baseline:
        return lineup.prepared(lineup.baseline).weights.copied_state()
    return named_state(lineup.case.draw().model)


def rearranged_holdings(prepared: Prepared, theirs: Tensors) -> dict[str, list[Holding]]:
    """`weights` only moves values, so numbering them shows where each has gone."""
    numbered, starts, start = Tensors(), {}, 1
    for name, tensor in theirs.items():
        numbered[name] = torch.arange(start, start + tensor.numel()).double().view(tensor.shape)
        starts[name], start = start, start + tensor.numel()
    found: dict[str, list[Holding]] = {}
    for own, numbers in prepared.weights.translate(numbered).items():
        flat, found[own] = numbers.flatten().long(), []
        for name, tensor in theirs.items():
            if numbers is numbered[name]:
                found[own].append(Holding(name, tuple(tensor.shape)))
            elif (is_in := (flat >= starts[name]) & (flat < starts[name] + tensor.numel())).any():
                places = is_in.nonzero()[:, 0], flat[is_in] - starts[name]
                found[own].append(Holding(name, tuple(tensor.shape), *places))
    return found


def holdings_of(prepared: Prepared, theirs: Tensors) -> dict[str, list[Holding]]:
    """By the rank's names."""
    own, weights = prepared.weights.copied_state(), prepared.weights
    found = {} if weights.translate is dict else rearranged_holdings(prepared, theirs)
    found = {name: held for name, held in found.items() if name in own}
    names = {unwrapped(name): name for name in theirs} | {name: name for name in theirs}
    for name in own.keys() - found.keys():
        if source := names.get(name) or names.get(unwrapped(name)):
            if own[name].shape != theirs[source].shape:
                shapes = f"{list(own[name].shape)} for the baseline's {list(theirs[source].shape)}"
                raise Refusal(f"{name} is {shapes}; say in `weights` which part of it a rank holds")
            found[name] = [Holding(source, tuple(theirs[source].shape))]
    return found


def window_around(holding: Holding) -> Window:
    if holding.theirs is None or not holding.shape:
        return ()
    places = torch.unravel_index(holding.theirs, holding.shape)
    return tuple(slice(int(one.min()), int(one.max()) + 1) for one in places)


def local_window(tensor: torch.Tensor) -> Window:
    """Of a DTensor's shard."""
    if not hasattr(tensor, "placements"):
        return ()
    find = import_module("torch.distributed.tensor._utils").compute_local_shape_and_global_offset
    sizes, starts = find(tensor.shape, tensor.device_mesh, tensor.placements)  # type: ignore[attr-defined]
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=False))


def spelled_window(window: Window, shape: tuple[int, ...]) -> str:
    """Empty for the whole."""
    spans = [one.indices(size)[:2] for one, size in zip(window, shape, strict=False)]
    if math.prod(stop - start for start, stop in spans) == math.prod(shape[: len(spans)]):
        return ""
    parts = (":" if b - a == n else f"{a}:{b}" for (a, b), n in zip(spans, shape, strict=False))
    return f"[{', '.join(parts)}]"

"""Which elements of the baseline's weights one rank holds, and where in its own."""

import math
from importlib import import_module
from typing import NamedTuple

import torch

from ..core.errors import Refusal
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.sites import common_module, modules_of
from ..values.trees import Tensors, named_state, unwrapped
from .share import Window


class Holding(NamedTuple):
    """Of one of the baseline's weights, in one of the rank's. Without places, all of it."""

    source: str
    shape: tuple[int, ...]  # The baseline's.
    ours: torch.Tensor | None = None  # Places in the flattened tensors.
    theirs: torch.Tensor | None = None
    window: Window = ()  # Around theirs.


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
    for own, marks in prepared.weights.translate(numbered).items():
        flat, found[own] = marks.flatten().long(), []
        for name, tensor in theirs.items():
            if marks is numbered[name]:
                found[own].append(Holding(name, tuple(tensor.shape)))
            elif (is_in := (flat >= starts[name]) & (flat < starts[name] + tensor.numel())).any():
                ours, places = is_in.nonzero()[:, 0], flat[is_in] - starts[name]
                window = window_around(places, shape := tuple(tensor.shape))
                found[own].append(Holding(name, shape, ours, places, window))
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


def counterparts(lineup: Lineup, name: str) -> dict[str, str]:
    """The baseline's module for each of a rank's: by name, or else by the weights that it holds."""
    prepared, baseline = lineup.prepared(name), lineup.prepared(lineup.baseline)
    holdings, own = holdings_of(prepared, baseline_weights(lineup, name)), prepared.weights.state()
    sources = {id(own[k]): [one.source for one in held] for k, held in holdings.items()}
    names, known = {id(t): k for k, t in baseline.weights.state().items()}, modules_of(baseline)
    owned = {path: {names.get(id(t)) for t in one.parameters()} for path, one in known.items()}
    found: dict[str, str] = {}
    for path, module in modules_of(prepared).items():
        held = {k for weight in module.parameters() for k in sources.get(id(weight), ())}
        alike = [k for k in known if held and owned[k] == held]
        alike = [k for k in alike if not any(one != k and is_inside(one, k) for one in alike)]
        if len(alike) > 1:  # A tied weight has several holders.
            alike = [k for k in alike if isinstance(module, type(known[k]))]
        bare = unwrapped(f"{path}.").rstrip(".")
        if bare in known and (held == owned[bare] or (bare and held and held < owned[bare])):
            found[path] = bare
        elif len(alike) == 1:
            found[path] = alike[0]
    return found


def is_inside(path: str, module: str) -> bool:
    return common_module([path, module]) == module


def check_all_held(theirs: Tensors, everyones: list[Holding]) -> None:
    for name, weight in theirs.items():
        if not (isinstance(weight, torch.nn.Parameter) and weight.numel()):
            continue
        if not (held := [one for one in everyones if one.source == name]):
            hint = "if one has it under another name, say so in `weights`"
            raise Refusal(f"no rank holds the baseline's {name}; {hint}")
        places = [one.theirs for one in held if one.theirs is not None]
        if len(places) == len(held) and (lost := weight.numel() - len(torch.cat(places).unique())):
            raise Refusal(f"no rank holds {lost:,} elements of the baseline's {name}")


def window_around(places: torch.Tensor, shape: tuple[int, ...]) -> Window:
    along = torch.unravel_index(places, shape) if shape else ()
    return tuple(slice(int(one.min()), int(one.max()) + 1) for one in along)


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

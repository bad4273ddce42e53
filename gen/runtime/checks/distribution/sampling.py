"""Calling a variant many times on the same inputs, and keeping enough of what it gives."""

import itertools
import math
from typing import NamedTuple

import torch

from ...core.devices import seed_all
from ...core.errors import Refusal
from ...core.lineup import Lineup
from ...core.seeds import TRIAL_STRIDE
from ...values.snapshot import Snapshot
from ...values.trees import Tensors, leaves

MOST_FOLLOWED = 192  # Of each tensor's elements. Of the others, only the mean is compared.
BATCH_ELEMENTS = 2**21  # Held before they are summed.
NOT_A_NUMBER = 1e100  # In place of NaN, and less than that of an infinity.


class Sample(NamedTuple):
    """Of one tensor of the output."""

    shape: list[int]
    is_floating: bool
    followed: torch.Tensor  # By call and element.
    sums: torch.Tensor  # Of every element, and of its square.


def followed_places(shape: list[int]) -> list[tuple[int, ...]]:
    """A grid with each dimension's first two and last places, so that rows and columns meet."""
    counts = list(shape)
    while math.prod(counts) > MOST_FOLLOWED:
        counts[counts.index(max(counts))] = max(counts) * 3 // 4
    each = [
        sorted(
            {
                min(1, n - 1),
                *torch.linspace(0, n - 1, max(count - (count < n), 1)).round().long().tolist(),
            }
        )
        for n, count in zip(shape, counts, strict=True)
    ]
    return list(itertools.product(*each))


def numbers_of(output: object) -> Tensors:
    found = {"output": output} if torch.is_tensor(output) else leaves(output, "output")
    kept = {
        k: torch.as_tensor(v)
        for k, v in found.items()
        if isinstance(v, (int, float)) or hasattr(v, "__array__")
    }
    return {k: torch.view_as_real(t) if t.is_complex() else t for k, t in kept.items() if t.numel()}


def samples_of_calls(lineup: Lineup, name: str, draws: int, seed: int) -> dict[str, Sample]:
    prepared, draw = lineup.prepared(name), lineup.case.draw()
    prepared.start(draw, compared=True)
    inputs, waiting = Snapshot(prepared.inputs.arguments), list[Tensors]()
    followed, sums = dict[str, list[torch.Tensor]](), Tensors()
    with prepared.entered():
        first = numbers_of(prepared.forward())
        changes_inputs, shapes = inputs.changed(), {k: list(t.shape) for k, t in first.items()}
        places = {k: torch.tensor(followed_places(shape)).long().T for k, shape in shapes.items()}
        batch = max(1, min(1000, BATCH_ELEMENTS // max(1, sum(t.numel() for t in first.values()))))
        seed_all(draw.seed + TRIAL_STRIDE * seed)
        for done in range(1, draws + 1):
            if changes_inputs:
                inputs.restore()
            waiting.append(
                {k: t.detach().clone() for k, t in numbers_of(prepared.forward()).items()}
            )
            if {k: list(t.shape) for k, t in waiting[-1].items()} != shapes:
                raise Refusal(
                    "its output has another shape in another call; give it one with `output`"
                )
            for path in shapes if len(waiting) == batch or done == draws else ():
                values = torch.stack([one[path] for one in waiting]).cpu().double()
                values = values.nan_to_num(NOT_A_NUMBER, 2 * NOT_A_NUMBER, -2 * NOT_A_NUMBER)
                followed.setdefault(path, []).append(
                    values[(slice(None), *places[path])].view(len(values), -1)
                )
                flat = values.view(len(values), -1)
                sums[path] = sums.get(path, 0) + torch.stack([flat.sum(0), flat.square().sum(0)])
            if len(waiting) == batch:
                waiting.clear()
                prepared.announce()
    return {
        k: Sample(shapes[k], first[k].is_floating_point(), torch.cat(followed[k]), sums[k])
        for k in shapes
    }

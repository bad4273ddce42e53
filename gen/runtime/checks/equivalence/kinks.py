"""Telling a wrong gradient from one that jumped, as at a ReLU that rounding flipped."""

from dataclasses import replace

import torch

from ...core.draw import Draw
from ...values.copying import Copier
from ...values.trees import Leaves, tensors_in
from .tolerance import rms, widened

# Some tens of float32's last digit: enough to cross a kink that rounding can cross.
NUDGE = 4e-6


def nudged(draw: Draw, direction: int) -> Draw:
    inputs, generator = Copier().tree(draw.inputs), torch.Generator().manual_seed(0)
    for tensor in tensors_in(inputs).values():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            tensor.detach().mul_(1 + direction * NUDGE * noise)
    return replace(draw, inputs=inputs)


def jumps_as_much(expected: Leaves, actual: Leaves, up: Leaves, down: Leaves) -> bool:
    """Whether every error is within what the baseline does under opposite nudges."""
    for path, leaf in expected.items():
        b, v, high, low = map(widened, (leaf, actual[path], up[path], down[path]))
        # What is smooth cancels, and a jump on either side remains.
        error, allowed = (v - b).abs(), 2 * (high + low - 2 * b).abs()
        if not (error.max() <= allowed.max() and rms(error) <= rms(allowed)):
            return False
    return True

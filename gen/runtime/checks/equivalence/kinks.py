"""Telling a wrong gradient from one that jumped, as at a ReLU that rounding flipped."""

from dataclasses import replace

import torch

from ...core.draw import Draw
from ...values.copying import Copier, whole_storage
from ...values.kinds import is_plain
from ...values.trees import Leaves, tensors_in
from .elements import Elements, Spread

# Some tens of float32's last digit: enough to cross a kink that rounding can cross.
NUDGE = 4e-6


def nudged(draw: Draw, size: float, seed: int) -> Draw:
    """With each floating input off by about this share."""
    inputs = Copier().tree(draw.inputs)
    # Not the draw's seed, or the noise would equal the first input.
    generator = torch.Generator().manual_seed(draw.seed + 5 + seed)
    plain = filter(is_plain, tensors_in(inputs).values())
    for tensor in {t.untyped_storage().data_ptr(): t for t in plain}.values():
        if (tensor.is_floating_point() or tensor.is_complex()) and tensor.element_size() > 1:
            for piece in whole_storage(tensor).split(2**20):
                piece.mul_(1 + size * torch.randn(piece.shape, generator=generator))
    return replace(draw, inputs=inputs)


def jumps_as_much(expected: Leaves, actual: Leaves, up: Leaves, down: Leaves) -> bool:
    """Whether every error is within what the baseline does under opposite nudges."""
    for path, leaf in expected.items():
        pair, error, jump = Elements(leaf, actual[path]), Spread(), Spread()
        for b, v, high, low in pair.chunks(pair.flat(up[path]), pair.flat(down[path])):
            error.add((v - b).abs())
            jump.add((high + low - 2 * b).abs())  # What is smooth cancels.
        if not error.is_within(jump, 2, 0):
            return False
    return True

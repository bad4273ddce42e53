"""Weights that are all one value, as in a fresh norm layer, and so hide mistakes."""

import math
from collections.abc import Sequence

import torch

from .kinds import is_plain
from .trees import Tensors, named_state


def constants_of(model: object) -> Tensors:
    found = {}
    for name, tensor in named_state(model).items():
        if is_plain(tensor) and tensor.is_floating_point() and tensor.element_size() > 1:
            if tensor.numel() and 0 not in tensor.stride():
                low, high = map(float, tensor.detach().aminmax())
                if low == high and math.isfinite(low) and (tensor.numel() > 1 or low in (0, 1)):
                    found[name] = tensor
    return found


def shake_constants(
    model: object, scale: float = 1, flips: bool = False, only: Sequence[str] | None = None
) -> None:
    """Buffers keep their signs, and zeros become positive, so that variances stay valid."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in constants_of(model).items():
        noise = torch.rand(tensor.shape, generator=generator, dtype=torch.float).to(tensor)
        fan_in = tensor[0].numel() if tensor.dim() > 1 else 1
        made = scale * (tensor * (0.5 + noise) if tensor.any() else noise / 2 / fan_in**0.5)
        if flips and isinstance(tensor, torch.nn.Parameter) and tensor.numel() > 1:
            made = made.where(noise > noise.median(), -made)
        if only is None or name in only:
            tensor.detach().copy_(made.detach())

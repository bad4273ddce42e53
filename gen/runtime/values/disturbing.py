"""Other values of the same kind, for inputs that cannot be drawn again."""

import copy
import random
from collections.abc import MutableMapping
from typing import Any

import torch

from .kinds import is_plain


def is_ordered(tensor: torch.Tensor) -> bool:
    """As offsets, positions and masks are, whose order may be what keeps a kernel in bounds."""
    steps = tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1).long().diff()
    return bool((steps >= 0).all() or (steps <= 0).all())


def disturbed(value: Any, chooser: random.Random) -> Any:
    """Floats keep their signs and order. Ids and words are drawn from their own. Others stay."""
    if isinstance(value, str):
        return " ".join(chooser.choices(words := value.split(" "), k=len(words)))
    if type(value) in (list, tuple):
        return type(value)(disturbed(item, chooser) for item in value)
    if isinstance(value, MutableMapping):
        other = copy.copy(value)
        other.update({key: disturbed(item, chooser) for key, item in value.items()})
        return other
    if not (
        torch.is_tensor(value) and is_plain(value) and value.numel() and value.element_size() > 1
    ):
        return value
    if value.is_floating_point() or value.is_complex():
        return (value.detach() * chooser.uniform(0.5, 0.95)).requires_grad_(value.requires_grad)
    if is_ordered(value):
        return value
    drawn = torch.Generator().manual_seed(chooser.getrandbits(62))
    return value[..., torch.randint(value.shape[-1], value.shape[-1:], generator=drawn)]

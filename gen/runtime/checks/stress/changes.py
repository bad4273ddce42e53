"""What a probe may do to a tensor. Each is a line of plain torch, which a repro copies."""

import contextlib
import inspect
from collections.abc import Callable

import torch
from torch import Tensor


def scaled(x: Tensor, by: float) -> Tensor:
    return x * by


def shifted(x: Tensor, by: float) -> Tensor:
    return x + by


def shifted_rows(x: Tensor, by: float) -> Tensor:
    return x + by * x.select(-1, 0)[..., None]


def uneven(x: Tensor, by: float) -> Tensor:
    return x * torch.pow(by, (1000 * x.double()).sin())


def uneven_rows(x: Tensor, by: float) -> Tensor:
    return x * torch.pow(by, (1000 * x.select(-1, 0)[..., None].double()).sin())


def outlier(x: Tensor, by: float) -> Tensor:
    return x.flatten().index_fill(0, x.argmax()[None], by).view_as(x)


def rounded(x: Tensor, by: float) -> Tensor:
    return (x / by).round() * by


def positive(x: Tensor) -> Tensor:
    return x.abs()


def negative(x: Tensor) -> Tensor:
    return -x.abs()


def zeroed(x: Tensor) -> Tensor:
    return torch.zeros_like(x)


def half_zeros(x: Tensor) -> Tensor:
    return x.where(x.abs() > x.abs().median(), 0)


def zero_row(x: Tensor) -> Tensor:
    return x.index_fill(0, torch.tensor([0]), 0)


def constant_rows(x: Tensor) -> Tensor:
    return x[..., :1].expand_as(x).clone()


def equal_rows(x: Tensor) -> Tensor:
    return x[:1].expand_as(x).clone()


def duplicated(x: Tensor) -> Tensor:
    return x.flatten()[torch.arange(x.numel()) // 2 % 5].view_as(x)


def ascending(x: Tensor) -> Tensor:
    return x.sort().values


def patterned(x: Tensor) -> Tensor:
    return torch.arange(1, x.numel() + 1).double().square().sin().view_as(x)


def at_lowest(x: Tensor, low: float, top: float) -> Tensor:
    return torch.full_like(x, low)


def at_highest(x: Tensor, low: float, top: float) -> Tensor:
    return torch.full_like(x, top)


def at_ends(x: Tensor, low: float, top: float) -> Tensor:
    return torch.full_like(x, top).where(x.double() > (low + top) / 2, torch.full_like(x, low))


def transposed(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT


def permuted(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def padded(x: Tensor) -> Tensor:
    return torch.cat([x, x.flip(-2)[..., :3]], -1)[..., : x.shape[-1]]


def stepped(x: Tensor) -> Tensor:
    return torch.stack([x, x.flip(x.dim() - 1)], -1)[..., 0]


def offset(x: Tensor) -> Tensor:
    return torch.cat([x.flatten()[-1:], x.flatten()])[1:].view_as(x)


def displaced(x: Tensor) -> Tensor:
    start = -(-x.numel() // 64) * 64  # As well aligned as a fresh tensor.
    whole = x.flatten()[:1].repeat(start + x.numel())
    return whole.as_strided(x.shape, torch.empty_like(x).stride(), start).copy_(x)


def expanded(x: Tensor) -> Tensor:
    return x[:1].clone().expand_as(x)


def strided(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT if x.dim() > 1 else torch.stack([x, -x], -1)[..., 0]


def by_kind(*functions: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
    """A name that the spec's code also uses has been given a suffix."""
    return {function.__name__.rstrip("_0123456789"): function for function in functions}


MAGNITUDES = by_kind(scaled, shifted, shifted_rows, uneven, uneven_rows, outlier)
# These only move values around, and so suit integers too.
ORDERS = by_kind(constant_rows, equal_rows, duplicated, ascending)
PATTERNS = by_kind(rounded, positive, negative, zeroed, half_zeros, zero_row, patterned)
EXTREMES = by_kind(at_lowest, at_highest, at_ends)
LAYOUTS = by_kind(transposed, displaced, stepped, expanded, padded, offset, permuted)
TENSOR_CHANGES = MAGNITUDES | ORDERS | PATTERNS | EXTREMES | LAYOUTS


def is_suited(kind: str, tensor: Tensor) -> bool:
    """Whether torch can do it to this dtype and number of dimensions."""
    function = TENSOR_CHANGES[kind]
    amounts = [1] * (len(inspect.signature(function).parameters) - 1)
    with contextlib.suppress(RuntimeError, IndexError, TypeError):
        return function(tensor.new_ones([1] * tensor.dim()), *amounts).dim() == tensor.dim()
    return False

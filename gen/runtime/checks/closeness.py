"""The built-in metrics of quality, each of one output and the baseline's."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..core.errors import Refusal
from ..values.kinds import kind_of
from ..values.trees import tensors_in

MOST_DECIBELS = 300  # For equal outputs, whose infinity would leave no mean.


def floating_pairs(output: Any, expected: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    ours, theirs = tensors_in(output, "output"), tensors_in(expected, "output")
    pairs = []
    for path, tensor in theirs.items():
        if path not in ours or ours[path].shape != tensor.shape:
            found = f"shape {tuple(ours[path].shape)}" if path in ours else "no tensor"
            raise Refusal(f"{path}: {found} for the baseline's shape {tuple(tensor.shape)}")
        if tensor.is_floating_point() or tensor.is_complex():
            wide = [kind_of(t).numbers(t).to_dense() for t in (ours[path], tensor)]
            wide = [(torch.view_as_real(t) if t.is_complex() else t).double() for t in wide]
            pairs.append((wide[0], wide[1]))
    if not pairs:
        raise Refusal("the output has no floating tensor; write the metric as an expression")
    return pairs


def joined(output: Any, expected: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """All their elements, but for infinities that both have, as in a mask."""
    sides = zip(*floating_pairs(output, expected), strict=True)
    ours, theirs = (torch.cat([tensor.flatten() for tensor in side]) for side in sides)
    kept = theirs.isfinite() | (ours != theirs)
    return ours[kept], theirs[kept]


def cosine_of(output: Any, expected: Any) -> float:
    ours, theirs = joined(output, expected)
    if torch.equal(ours, theirs):
        return 1
    return float((ours @ theirs / (ours.norm() * theirs.norm()).clamp(min=1e-300)).clamp(-1, 1))


def relative_error_of(output: Any, expected: Any) -> float:
    ours, theirs = joined(output, expected)
    return 0 if torch.equal(ours, theirs) else float((ours - theirs).norm() / theirs.norm())


def sqnr_of(output: Any, expected: Any) -> float:
    error = relative_error_of(output, expected)
    return -20 * math.log10(error) if error else MOST_DECIBELS


def kl_of(output: Any, expected: Any) -> float:
    """From the baseline's distribution. Both are logits, along the last dimension."""
    ours, theirs = (logits.log_softmax(-1) for logits in floating_pairs(output, expected)[0])
    return float(
        (theirs.exp() * (theirs - ours)).where(theirs > -math.inf, 0).sum(-1).mean().clamp(min=0)
    )


def top1_of(output: Any, expected: Any) -> float:
    ours, theirs = floating_pairs(output, expected)[0]
    return float(((ours.argmax(-1) == theirs.argmax(-1)) & ~ours.isnan().any(-1)).double().mean())


BUILT_IN: dict[str, Callable[[Any, Any], float]] = {
    "cosine": cosine_of,
    "relative_error": relative_error_of,
    "sqnr": sqnr_of,
    "kl": kl_of,
    "top1": top1_of,
}
LIMITS: dict[object, tuple[float, float]] = {
    cosine_of: (-1, 1),
    relative_error_of: (0, math.inf),
    kl_of: (0, math.inf),
    top1_of: (0, 1),
}

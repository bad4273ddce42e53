"""The built-in metrics of quality, each of one output and the baseline's."""

import math
import numbers
import zlib
from collections.abc import Callable
from typing import Any

import torch

from ..core.errors import Refusal
from ..values.kinds import kind_of
from ..values.trees import leaves
from .equivalence.observation import save_leaves

MOST_DECIBELS = 300  # For equal outputs, whose infinity would leave no mean.


Pair = tuple[torch.Tensor, torch.Tensor]


def as_tensor(leaf: object) -> torch.Tensor | None:
    if isinstance(leaf, str):
        leaf = zlib.crc32(leaf.encode(errors="replace"))
    if isinstance(leaf, numbers.Number):
        return torch.tensor(leaf, dtype=torch.double if isinstance(leaf, float) else None)
    return kind_of(leaf).numbers(leaf.to_dense()) if isinstance(leaf, torch.Tensor) else None


def pairs_of(output: Any, expected: Any) -> dict[str, Pair]:
    """Each of the baseline's tensors, numbers and texts, after the variant's."""
    ours, theirs = (
        save_leaves(leaves(side, "output"), is_final=True) for side in (output, expected)
    )
    pairs = {}
    for path, leaf in theirs.items():
        if (want := as_tensor(leaf)) is None:
            continue
        if (got := as_tensor(ours.get(path))) is None or got.shape != want.shape:
            found = "no value" if got is None else f"shape {tuple(got.shape)}"
            raise Refusal(f"{path}: {found} for the baseline's shape {tuple(want.shape)}")
        pairs[path] = got, want
    if not pairs:
        raise Refusal("the output has no number; write the metric as an expression")
    return pairs


def is_label(tensor: torch.Tensor) -> bool:
    """Ids and flags are equal or not. Narrow integers, as in an image, are amounts."""
    return tensor.dtype in (torch.bool, torch.int32, torch.int64)


def as_vectors(ours: torch.Tensor, theirs: torch.Tensor) -> Pair:
    """Without the infinities that both have, as in a mask. Labels are as if one-hot."""
    if is_label(theirs):
        is_same = (ours == theirs).flatten()
        return (
            torch.cat([is_same, ~is_same]).double(),
            torch.cat([is_same | True, is_same & False]).double(),
        )
    ours, theirs = (
        (torch.view_as_real(t) if t.is_complex() else t).double() for t in (ours, theirs)
    )
    kept = theirs.isfinite() | (ours != theirs)
    return ours[kept], theirs[kept]


def unequal_vectors(output: Any, expected: Any) -> list[Pair]:
    """Each output alone, or a large one would drown a small one."""
    vectors = (as_vectors(*pair) for pair in pairs_of(output, expected).values())
    return [pair for pair in vectors if not torch.equal(*pair)]


def cosine_of(output: Any, expected: Any) -> float:
    found = [
        v @ b / (v.norm() * b.norm()).clamp(min=1e-300)
        for v, b in unequal_vectors(output, expected)
    ]
    return float(torch.stack(found).min().clamp(-1, 1)) if found else 1


def relative_error_of(output: Any, expected: Any) -> float:
    found = [(v - b).norm() / b.norm() for v, b in unequal_vectors(output, expected)]
    return float(torch.stack(found).max()) if found else 0


def logits_of(output: Any, expected: Any) -> Pair:
    pairs = (pair for pair in pairs_of(output, expected).values() if pair[1].is_floating_point())
    if (pair := next(pairs, None)) is None:
        raise Refusal("the output has no floating tensor; write the metric as an expression")
    if pair[1].shape[-1:].numel() < 2:
        hint = "for one logit, write an expression such as ((output > 0) == (expected > 0)).all()"
        raise Refusal(f"kl and top1 need two or more classes along the last dimension; {hint}")
    return pair[0].double(), pair[1].double()


def sqnr_of(output: Any, expected: Any) -> float:
    error = relative_error_of(output, expected)
    return -20 * math.log10(error) if error else MOST_DECIBELS


def kl_of(output: Any, expected: Any) -> float:
    """From the baseline's distribution. Both are logits, along the last dimension."""
    ours, theirs = (logits.log_softmax(-1) for logits in logits_of(output, expected))
    return float(
        (theirs.exp() * (theirs - ours)).where(theirs > -math.inf, 0).sum(-1).mean().clamp(min=0)
    )


def top1_of(output: Any, expected: Any) -> float:
    ours, theirs = logits_of(output, expected)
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

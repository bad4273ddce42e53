"""Where two generations part, and whether rounding could have decided it."""

from dataclasses import dataclass

import torch

from ...judge.yardstick import MOST_ERROR
from .steps import Generated


@dataclass(frozen=True)
class Parting:
    item: int
    position: int  # Among the new tokens, from 0.
    told: str
    margin: float | None = None  # By which the baseline's logits prefer its token.
    is_near_tie: bool = False


def parting_of(
    item: int, baseline: Generated, tokens: torch.Tensor, rounding: float
) -> Parting | None:
    theirs, steps = baseline.tokens, len(baseline.logits)
    prompt, length = theirs.shape[-1] - steps, min(theirs.shape[-1], tokens.shape[-1])
    if theirs.shape[:-1] != tokens.shape[:-1]:
        return Parting(item, 0, f"shape {tuple(tokens.shape)} for {tuple(theirs.shape)}")
    apart = (theirs[..., :length] != tokens[..., :length]).T.nonzero().tolist()
    if not apart:
        if theirs.shape == tokens.shape:
            return None
        told = f"{tokens.shape[-1] - prompt} new tokens for the baseline's {steps}"
        return Parting(item, length - prompt, told)
    (column, row), position = apart[0], apart[0][0] - prompt
    want, got = (int(side[row, column]) for side in (theirs, tokens))
    told = f"{got} for the baseline's {want}"
    logits = baseline.logits[position] if 0 <= position < steps else torch.empty(0, 0)
    if len(logits) != len(theirs) or not 0 <= got < logits.shape[-1]:  # As in a beam search.
        return Parting(item, position, told)
    own = logits[row].double()
    margin, size = float(own[want] - own[got]), max(
        abs(float(own[want])), float(own[own.isfinite()].std())
    )
    is_near = abs(margin) <= 2 * MOST_ERROR.worst * rounding * size
    told += f", which it prefers by {margin:.2g} in logits: {'a' if is_near else 'no'} near tie"
    return Parting(item, position, told, margin, is_near)

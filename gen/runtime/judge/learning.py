"""Whether a training loop learns as the baseline's does."""

from collections.abc import Sequence

import torch

from .evidence import MOST, Rule
from .yardstick import MOST_ERROR


def progress(losses: torch.Tensor) -> float:
    return float(losses[-1]) - float(losses[0])


def problem_in_progress(
    expected: torch.Tensor, actual: torch.Tensor, runs: Sequence[torch.Tensor], rule: Rule
) -> str | None:
    """Each loss may be close to the baseline's, and their change still be lost.

    Only the runs' spread is allowed for: that none learns at this precision is no excuse.
    """
    want, got = progress(expected), progress(actual)
    last_digit = max(torch.finfo(side.dtype).eps for side in (expected, actual))
    spread = float(torch.tensor(list(map(progress, runs))).std()) if len(runs) > 1 else 0
    allowed = MOST * abs(want), last_digit * abs(float(expected[0])), MOST_ERROR.worst * spread
    if not abs(got - want) > max(allowed):
        return None
    told = f"changes by {got:.3g} over {len(expected)} steps"
    return f"{told}, and {rule.against}'s by {want:.3g}"

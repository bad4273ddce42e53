"""Whether a failure on a harsh input tells nothing of the variant."""

import contextlib
from dataclasses import replace

import torch

from ...core.errors import FAILURES
from ...core.results import Status
from ...judge.elements import Elements
from ...judge.verdict import Verdict
from ...judge.yardstick import Yardstick
from ..equivalence.comparison import Comparison
from ..equivalence.observation import Observation


def usual_size(tensor: torch.Tensor) -> float:
    """A typical one, but for a mask's."""
    pair = Elements(tensor, torch.zeros_like(tensor))
    return Yardstick(pair, 0, 0, pair.b).typical


def overflows_anyway(comparison: Comparison, path: str) -> bool:
    """Whether the baseline's infinities are elsewhere in float64, or at the variant's precision."""
    reference, referee = comparison.reference, comparison.referee
    own = torch.as_tensor(comparison.view(reference.observed())[path])
    for settings in filter(
        None, (referee.rough_settings, reference.in_float64(referee.sides.variant))
    ):
        with contextlib.suppress(*FAILURES):
            other = torch.as_tensor(comparison.view(reference.observed(settings))[path])
            if (other.isfinite() != own.isfinite()).any():
                return True
    return False


def is_excused(
    comparison: Comparison, seen: Observation, found: Verdict, usual_sizes: dict[str, float]
) -> bool:
    """The user's tolerance was meant for the spec's own inputs, and so was a result's accuracy."""
    rule = comparison.rule
    if rule.bitwise or (rule.is_given and not (rule.rtol or rule.atol)) or not found.wrong:
        return False
    with contextlib.suppress(*FAILURES):
        if found.in_values:
            usual_sizes = dict.fromkeys(found.wrong, 0.0) | usual_sizes
            options = replace(comparison.options, rtol=None, atol=None)
            again = replace(comparison, options=options, usual_sizes=usual_sizes).verdict(seen)
            if again and again.status != Status.FAIL:
                return True
        return all(overflows_anyway(comparison, path) for path in found.wrong)
    return False

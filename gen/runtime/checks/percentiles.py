"""Percentiles, with intervals that hold for any distribution. Needs no torch."""

import itertools
import math
from collections.abc import Sequence

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
TAIL = 0.025  # The chance that the truth lies beyond one end.


def requests_needed(share: float) -> int:
    """With fewer, even the slowest could well lie below it."""
    return math.ceil(math.log(TAIL) / math.log(share))


def percentile_of(ordered: Sequence[float], share: float) -> tuple[float, float, float]:
    """And its 95% interval: how many times lie below the true one is binomial."""
    count = len(ordered)

    def chance(below: int) -> float:
        ways = math.lgamma(count + 1) - math.lgamma(below + 1) - math.lgamma(count - below + 1)
        return math.exp(ways + below * math.log(share) + (count - below) * math.log1p(-share))

    at_most = list(itertools.accumulate(map(chance, range(count))))
    low = max(0, sum(total <= TAIL for total in at_most) - 1)
    high = min(count - 1, sum(total < 1 - TAIL for total in at_most))
    return ordered[math.ceil(share * count) - 1], ordered[low], ordered[high]

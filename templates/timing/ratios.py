"""Speed-ups from paired rounds, and their intervals. Needs no torch."""

import math
import statistics
from dataclasses import dataclass

MIN_REBUILDS = 5
# Two copies of one model can differ steadily by this much, which rounds cannot show.
PLACEMENT_BIAS = math.log(1.01)


def t_quantile(level: float, freedom: int) -> float:
    """Student's t with `level` of the mass between -t and t, by its closed-form CDF."""

    def mass(angle: float) -> float:
        term, total = math.cos(angle) if freedom % 2 else 1.0, 0.0
        for k in range(freedom % 2, freedom - 1, 2):
            total += term
            term *= math.cos(angle) ** 2 * (k + 1) / (k + 2)
        total *= math.sin(angle)
        return (angle + total) * 2 / math.pi if freedom % 2 else total

    low, high = 0.0, math.pi / 2
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if mass(middle) < level else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


@dataclass(frozen=True)
class Speedup:
    logs: list[float]  # One log ratio for each rebuild, or else for each round.
    over: str
    was_moved: bool  # Whether rebuilds showed how much the place in memory matters.

    @classmethod
    def of(
        cls,
        baseline: list[list[float]],
        variant: list[list[float]],
        was_moved: bool = True,
    ) -> "Speedup":
        """Both hold seconds per call, by rebuild and then by round."""
        rebuilds = [
            [math.log(b / v) for b, v in zip(*pair, strict=True)]
            for pair in zip(baseline, variant, strict=True)
        ]
        if len(rebuilds) >= MIN_REBUILDS:
            return cls(
                [statistics.median(logs) for logs in rebuilds], "rebuilds", was_moved
            )
        return cls([log for logs in rebuilds for log in logs], "rounds", False)

    def kept(self) -> list[float]:
        """Without the outer eighths, where bursts of other load end up."""
        cut = len(self.logs) // 8
        return sorted(self.logs)[cut : len(self.logs) - cut]

    @property
    def value(self) -> float:
        return math.exp(statistics.fmean(self.kept()))

    def interval(self, level: float) -> tuple[float, float]:
        """Yuen's interval for a trimmed mean."""
        kept = self.kept()
        if len(kept) < 2:
            return 0.0, math.inf
        clamped = [min(max(log, kept[0]), kept[-1]) for log in self.logs]
        squares = statistics.pvariance(clamped) * len(clamped)
        error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
        half = t_quantile(level, len(kept) - 1) * error
        half = min(half + PLACEMENT_BIAS * (not self.was_moved), 50)
        return self.value * math.exp(-half), self.value * math.exp(half)


def verdict_of(
    value: float, likely: tuple[float, float], sure: tuple[float, float]
) -> str:
    """From the speed-up and its 95% and 99% intervals."""
    if sure[0] > 1 and value > 1.005:
        return "faster"
    if sure[1] < 1 and value < 1 / 1.005:
        return "slower"
    return "same" if likely[0] >= 0.98 and likely[1] <= 1.02 else "unclear"

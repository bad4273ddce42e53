"""A mean and its interval. Needs no torch."""

import functools
import math
import statistics
from dataclasses import dataclass


def t_mass(t: float, freedom: int) -> float:
    """How much of Student's distribution lies between -t and t, in closed form."""
    angle = math.atan(t / math.sqrt(freedom))
    term, total = math.cos(angle) if freedom % 2 else 1.0, 0.0
    for k in range(freedom % 2, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (k + 1) / (k + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if freedom % 2 else total


@functools.cache
def t_quantile(level: float, freedom: int) -> float:
    low, high = 0.0, 1000.0
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (middle, high) if t_mass(middle, freedom) < level else (low, middle)
    return high


@dataclass(frozen=True)
class Estimate:
    values: list[float]
    allowance: float = 0  # The standard deviation of an error that they all share.
    is_trimmed: bool = True

    @functools.cached_property
    def kept(self) -> list[float]:
        """Of many, without the outer fifths, where bursts of other load end up."""
        cut = len(self.values) // 5 if self.is_trimmed and len(self.values) > 7 else 0
        return sorted(self.values)[cut : len(self.values) - cut]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.kept)

    @functools.cached_property
    def error(self) -> tuple[float, int]:
        """Yuen's standard error with the allowance, and Welch's degrees of freedom."""
        if (count := len(kept := self.kept)) < 2:
            return math.inf, 1
        clamped = [min(max(value, kept[0]), kept[-1]) for value in self.values]
        middle = statistics.fmean(clamped)
        own = math.sqrt(sum((v - middle) ** 2 for v in clamped) / (count * (count - 1))) or 1e-15
        whole = math.hypot(own, self.allowance)
        return whole, int(min((count - 1) * (whole / own) ** 4, 200))

    def half_width(self, level: float) -> float:
        return t_quantile(level, self.error[1]) * self.error[0]

    def interval(self, level: float) -> tuple[float, float]:
        return self.mean - self.half_width(level), self.mean + self.half_width(level)

    def p_value(self) -> float:
        """Of a mean this far from 0, were that the truth."""
        return max(0.0, 1 - t_mass(abs(self.mean) / self.error[0], self.error[1]))

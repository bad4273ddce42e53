"""From paired times to a ratio, its interval and a verdict. Needs no torch."""

import itertools
import math
import statistics
from dataclasses import dataclass, replace

from ...script.report import format_ratio
from ...script.summary import SMALLEST_EFFECT
from .estimates import Estimate

Times = list[float]
# Rounds in a row share the machine's state, so the interval is over this many stretches of them.
STRETCHES = 5
# What a rerun changes in wholly unlike work, and no fork can: where the libraries lie.
ALLOWANCE = 0.02
LEAST_UNLIKE = 0.05  # Even twins are separate Python objects.
# How far the ratio of mean times may be from the usual round's: if that is sure, and if likely.
UNEVEN, SUSPECT = 0.03, 0.2
# For a verdict. At 99%, it would be false 1 time in 100 even on an ideal machine.
SURE = 0.995
SAME = 0.02


def in_stretches(values: Times, count: int) -> list[Times]:
    ends = sorted({len(values) * number // count for number in range(count + 1)})
    return [values[start:end] for start, end in itertools.pairwise(ends)]


def ratio_of_means(baseline: Times, variant: Times) -> Estimate:
    """Its log, made linear so that each stretch has its share in the error."""
    b, v = statistics.fmean(baseline), statistics.fmean(variant)
    shares = [math.log(b / v) + x / b - y / v for x, y in zip(baseline, variant, strict=True)]
    return Estimate(list(map(statistics.fmean, in_stretches(shares, STRETCHES**2))), 0, False)


@dataclass(frozen=True)
class Speedup:
    log: Estimate
    is_uneven: bool = False

    @classmethod
    def of(cls, baseline: Times, variant: Times, unlikeness: float) -> "Speedup":
        """Both hold one time for each round, in their order."""
        logs = [math.log(b / v) for b, v in zip(baseline, variant, strict=True)]
        usual = Estimate(list(map(statistics.median, in_stretches(logs, STRETCHES))))
        # Work that takes far longer is unlike, whatever it calls.
        allowance = ALLOWANCE * min(1, max(LEAST_UNLIKE, unlikeness, abs(usual.mean)))
        # The usual round would flatter work that is slow only now and then.
        means = ratio_of_means(baseline, variant)
        gap = abs(means.mean - usual.mean)
        if gap > means.half_width(0.99) + UNEVEN:
            return cls(replace(means, allowance=allowance), True)
        is_suspect = gap > max(means.half_width(0.8), SUSPECT)
        # One slow round may be the machine's, but not at the price of half of a speed-up.
        is_suspect |= usual.mean > SUSPECT and means.mean < usual.mean / 2
        return cls(replace(usual, allowance=allowance + gap / 2 * is_suspect))

    @property
    def value(self) -> float:
        return math.exp(self.log.mean)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        low, high = self.log.interval(level)
        return math.exp(low), math.exp(high) if high < 50 else math.inf

    @property
    def precision(self) -> float:
        return self.log.half_width(0.95)

    def is_clear_of(self, ratio: float) -> bool:
        return abs(self.log.mean - math.log(ratio)) > self.log.half_width(SURE)

    @property
    def verdict(self) -> str:
        if self.is_clear_of(1) and abs(self.log.mean) > math.log(SMALLEST_EFFECT):
            return "faster" if self.value > 1 else "slower"
        return "same" if abs(self.log.mean) + self.precision <= SAME else "unclear"

    def metrics(self, name: str) -> dict[str, float]:
        low, high = self.interval()
        ends = {f"{name}_low": low, f"{name}_high": high} if math.isfinite(high) else {}
        return {name: self.value} | ends

    def __str__(self) -> str:
        return "{}x [{}, {}]".format(*map(format_ratio, (self.value, *self.interval())))


def mean_seconds(times: Times, is_uneven: bool) -> float:
    """Of a call. Stretches that stand out are the machine's doing, unless the like recurs."""
    means = list(map(statistics.fmean, in_stretches(times, STRETCHES**2)))
    usual, whole = Estimate(means).mean, statistics.fmean(times)
    recurs = whole - usual > Estimate(means, is_trimmed=False).half_width(0.95)
    return whole if is_uneven or recurs else usual

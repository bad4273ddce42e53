"""Speed-ups from paired rounds, and their intervals. Needs no torch."""

import functools
import math
import statistics
from dataclasses import dataclass, replace

from ...script.summary import SMALLEST_EFFECT

Times = list[float]
MIN_REBUILDS = 5
TIGHT = 0.002
# How far mean times may be from calm ones: if that is sure, if it is likely, and to stop early.
UNEVEN, SUSPECT, EVEN = 0.03, 0.2, 0.1
# For a verdict. At 99%, it would be false 1 time in 100 even on an ideal machine.
SURE = 0.995
# Two copies of one model can differ steadily by this much, which rounds cannot show.
PLACEMENT_BIAS = math.log(1.01)
# And by this much through rebuilds, which move tensors but not Python's objects.
OBJECT_BIAS = math.log(1.0015)
# What a rerun may change in wholly unlike work: by the process's layout, by that for each unit of
# the log ratio, and by this for each such unit and each of the machine's slowness.
LAYOUT_BIAS, RATIO_BIAS, PACE_BIAS = 0.04, 0.02, 0.18


def rerun_allowance(ratio: float, unlikeness: float, slowness: float) -> float:
    """As a log. Work that takes far longer is unlike, whatever it calls."""
    size = abs(math.log(ratio))
    return min(1, max(unlikeness, size)) * (
        LAYOUT_BIAS + size * (RATIO_BIAS + PACE_BIAS * slowness)
    )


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


def calm_log(times: list[float]) -> float:
    """The mean log of the fastest quarter, or of few times the faster half.

    Interrupts and other load only ever add time.
    """
    count = max((len(times) + 3) // 4, min((len(times) + 1) // 2, 4))
    return statistics.fmean(map(math.log, sorted(times)[:count]))


@dataclass(frozen=True)
class Speedup:
    logs: list[float]  # One log ratio for each rebuild, or else for each round.
    over: str
    bias: float = 0  # What may stay the same in all of them, as a log.
    is_uneven: bool = False
    centre: float | None = None  # The log of the speed-up, if not their trimmed mean.
    gap: float = 0  # To the ratio of the mean times, as a log.

    @classmethod
    def of_means(cls, baseline: Times, variant: Times, over: str, bias: float) -> "Speedup":
        """The ratio of two sums, made linear so that each pair has its share in the error."""
        b, v = statistics.fmean(baseline), statistics.fmean(variant)
        shares = (x / b - y / v for x, y in zip(baseline, variant, strict=True))
        return cls([math.log(b / v) + share for share in shares], over, bias, True)

    @classmethod
    def of(cls, baseline: list[Times], variant: list[Times], bias: float = 0) -> "Speedup":
        """Both hold seconds per call, by rebuild and then by round."""
        if len(baseline) < MIN_REBUILDS:
            b, v = (sum(side, []) for side in (baseline, variant))
            bias = max(bias, PLACEMENT_BIAS)
            calm = cls([math.log(x / y) for x, y in zip(b, v, strict=True)], "rounds")
            centre = calm_log(b) - calm_log(v)
            # Its interval holds that of the rounds' own ratios.
            shift = abs(centre - math.log(calm.value))
            calm = replace(calm, centre=centre, bias=bias + shift)
        else:
            b, v = ([sum(rounds) for rounds in side] for side in (baseline, variant))
            pairs = zip(baseline, variant, strict=True)
            calm = cls([calm_log(x) - calm_log(y) for x, y in pairs], "rebuilds", bias)
        # The fastest calls would flatter work that is slow only on some of them.
        means = cls.of_means(b, v, calm.over, bias)
        gap = abs(math.log(means.value / calm.value))
        if gap > means.half_width(0.99) + UNEVEN:
            return means
        is_suspect = gap > max(means.half_width(0.8), SUSPECT)
        return replace(calm, gap=gap, bias=calm.bias + gap if is_suspect else calm.bias)

    def kept(self) -> list[float]:
        """Without the outer fifths, where bursts of other load end up."""
        is_trimmed = len(self.logs) > 7 and not self.is_uneven
        cut = len(self.logs) // 5 if is_trimmed else 0
        return sorted(self.logs)[cut : len(self.logs) - cut]

    @property
    def value(self) -> float:
        mean = statistics.fmean(self.kept())
        return math.exp(mean if self.centre is None else self.centre)

    def standard_error(self) -> float:
        """Yuen's, for a trimmed mean."""
        kept = self.kept()
        if len(kept) < 2:
            return math.inf
        clamped = [min(max(log, kept[0]), kept[-1]) for log in self.logs]
        mean = statistics.fmean(clamped)
        return math.sqrt(sum((log - mean) ** 2 for log in clamped) / (len(kept) * (len(kept) - 1)))

    def half_width(self, level: float) -> float:
        half = t_quantile(level, max(1, len(self.kept()) - 1)) * self.standard_error()
        return half + self.bias

    def interval(self, level: float) -> tuple[float, float]:
        half = self.half_width(level)
        high = self.value * math.exp(half) if half < 50 else math.inf
        return self.value * math.exp(-half), high

    def p_value(self) -> float:
        """Of an effect this large, were the two equally fast."""
        effect = max(0, abs(math.log(self.value)) - self.bias)
        t = effect / max(self.standard_error(), 1e-12)
        return max(0.0, 1 - t_mass(t, max(1, len(self.kept()) - 1)))

    def is_tight(self, wanted: float | None) -> bool:
        """Whether more samples would tell nothing new, also about a wanted speed-up."""
        effect = min(abs(math.log(self.value / mark)) for mark in (1, wanted or 1))
        wanted_width = min(max(TIGHT, effect / 10), 5 * TIGHT)
        return self.half_width(0.95) < wanted_width and self.gap < EVEN


def mean_seconds(rebuilds: list[Times], is_uneven: bool) -> float:
    """Of a call. Rebuilds that stand out are the machine's doing, unless the like recurs."""
    whole = statistics.fmean(seconds for rounds in rebuilds for seconds in rounds)
    means = [statistics.fmean(rounds) for rounds in rebuilds]
    usual = Speedup(list(map(math.log, means)), "rebuilds").value
    spread = Speedup([mean / whole for mean in means], "rebuilds", is_uneven=True)
    return whole if is_uneven or whole > usual * (1 + spread.half_width(0.95)) else usual


def verdict_of(value: float, likely: tuple[float, float], sure: tuple[float, float]) -> str:
    """From the speed-up and its 95% and its sure interval."""
    if sure[0] > 1 and value > SMALLEST_EFFECT:
        return "faster"
    if sure[1] < 1 and value < 1 / SMALLEST_EFFECT:
        return "slower"
    return "same" if likely[0] >= 0.98 and likely[1] <= 1.02 else "unclear"

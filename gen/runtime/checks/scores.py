"""A number for each item, and what they say together. Needs no torch."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

from ..script.report import format_value
from .timing.estimates import t_quantile

NORMAL_95 = 1.96


class Score(dict[str, Any]):
    """Stored as a mapping, and read in assertions as `cosine.min`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a metric has no `{name}`; it has {', '.join(self)}")
        return self[name]

    def __lt__(self, other: object) -> bool:
        raise TypeError("a metric is more than one number; compare its .mean, .min or .max")

    def __bool__(self) -> bool:
        return self < 0

    def __eq__(self, other: object) -> bool:
        return dict.__eq__(self, other) if isinstance(other, dict) else self < other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __le__ = __gt__ = __ge__ = __lt__


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and its 95% interval over items like these."""
    count, mean = len(values), sum(values) / len(values)
    if not math.isfinite(mean):
        return mean, mean, mean
    if count > 1 and set(values) <= {0, 1}:  # Wilson's, which 20 of 20 do not make certain.
        pull = NORMAL_95**2 / count
        half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
        return (
            mean,
            max(0, mean + pull / 2 - half) / (1 + pull),
            min(1, (mean + pull / 2 + half) / (1 + pull)),
        )
    return student_interval(values, mean)


def student_interval(values: Sequence[float], mean: float) -> tuple[float, float, float]:
    if (count := len(values)) == 1:
        return mean, -math.inf, math.inf
    spread = statistics.stdev(values)
    t = t_quantile(0.95, min(count - 1, 1000))
    skew = statistics.fmean(((value - mean) / (spread or 1)) ** 3 for value in values)
    # Errors have a long tail, on whose side Student's interval falls short, by Johnson's term.
    lean, half = skew * (2 * t**2 + 1) / (6 * count) * spread, t * spread / math.sqrt(count)
    return mean, mean - half + min(2 * lean, 0), mean + half + max(2 * lean, 0)


def change_interval(own: Sequence[float], usual: Sequence[float]) -> tuple[float, float, float]:
    """Of the mean change, item by item.

    That no item moved does not show that none would. So the spread also counts two that are a
    step off, one each way, as in Bonett and Price's interval for paired shares.
    """
    changes = [ours - theirs for ours, theirs in zip(own, usual, strict=True)]
    if not math.isfinite(mean := sum(changes) / len(changes)):
        return mean, mean, mean
    if len(changes) == 1:
        return student_interval(changes, mean)
    seen = sorted({*own, *usual})
    gaps = [high - low for low, high in itertools.pairwise(seen)]
    step = min(gaps, default=abs(seen[0]) or 1)
    return student_interval([*changes, mean - step, mean + step], mean)


def score_of(
    values: Sequence[float], usual: Sequence[float], limits: tuple[float, float] | None = None
) -> Score:
    """Its worst item is the one furthest from the usual value for that item."""
    mean, low, high = mean_interval(values)
    if limits:
        low, high = max(low, limits[0]), min(high, limits[1])
    gaps = [abs(value - other) for value, other in zip(values, usual, strict=True)]
    worst = max(
        range(len(gaps)),
        key=lambda k: (math.isnan(values[k]), 0 if math.isnan(gaps[k]) else gaps[k]),
    )
    ends = (math.nan, math.nan) if math.isnan(mean) else (min(values), max(values))
    return Score(mean=mean, low=low, high=high, min=ends[0], max=ends[1], worst_item=worst)


def format_score(name: str, score: Score) -> str:
    shown = format_value
    told = f"{name} {shown(score.mean)}"
    if shown(score.min) != shown(score.max):
        told += (
            f" [{shown(score.low)}, {shown(score.high)}], {shown(score.min)} to {shown(score.max)}"
        )
    if "change" in score:
        told += f", change {score.change:+.3g} [{score.change_low:+.3g}, {score.change_high:+.3g}]"
    return told

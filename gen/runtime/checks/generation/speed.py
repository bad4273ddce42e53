"""The times of generations, each paired with the baseline's on the same prompt."""

import math
from collections.abc import Callable

from ...script.report import format_seconds
from ..timing.estimates import Estimate
from ..timing.ratios import Speedup
from .steps import Generated


def later_token_seconds(one: Generated) -> float:
    return (one.times[-1] - one.times[0]) / (len(one.times) - 1) if one.times[1:] else math.nan


def seconds_per_token(one: Generated) -> float:
    return one.seconds / (len(one.times) * len(one.tokens))


TIMES: dict[str, tuple[str, Callable[[Generated], float]]] = {
    "first_token_seconds": ("first token", lambda one: one.times[0]),
    "token_seconds": ("then each", later_token_seconds),
    "tokens_per_second": ("", seconds_per_token),
}


def describe_speed(
    own: list[Generated], baseline: list[Generated] | None
) -> tuple[dict[str, float], list[str]]:
    """The metrics, and their words."""
    found, words = dict[str, float](), []
    for metric, (title, seconds_of) in TIMES.items():
        pairs = zip(map(seconds_of, own), map(seconds_of, baseline or own), strict=False)
        if not (times := [pair for pair in pairs if not math.isnan(sum(pair))]):
            continue
        seconds = math.exp(Estimate([math.log(ours) for ours, _ in times]).mean)
        ends, told = [seconds, seconds], ""
        if baseline:
            speedup = Speedup.of([theirs for _, theirs in times], [ours for ours, _ in times], 1)
            low, high = speedup.interval()
            ends = [seconds * speedup.value / high, seconds * speedup.value / (low or 1e-9)]
            found |= speedup.metrics(f"{metric.removesuffix('_seconds')}_speedup")
            told = f" ({speedup} {speedup.verdict})"
        values = [seconds, *ends] if title else [1 / (t or 1e-9) for t in (seconds, *ends[::-1])]
        found.update(zip((metric, f"{metric}_low", f"{metric}_high"), values, strict=True))
        words.append(
            (f"{title} {format_seconds(seconds)}" if title else f"{1 / seconds:.3g} tokens/s")
            + told
        )
    return found, words

"""From the times of one phase to its results."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.lineup import Lineup
from ..core.report import format_ratio, format_seconds
from ..core.results import Result
from ..core.scope import FAILURES, Table
from .ratios import OBJECT_BIAS, PLACEMENT_BIAS, SURE, Speedup, verdict_of
from .schedule import DISTURBED, Series

# A rebuild keeps what a backend built, and two builds of one model differ steadily.
BUILT_BIAS_SECONDS = 5e-6


def cache_of(lineup: Lineup, name: str) -> str:
    cache = lineup.scenario["checks"]["timing"].get("cache", "warm")
    kind = lineup.prepared(name).device.type
    return str(cache.get(kind, "warm") if isinstance(cache, dict) else cache)


def compare_times(baseline: Series, variant: Series, bias: float) -> Table:
    speedup = Speedup.of(baseline.rebuilds, variant.rebuilds, bias)
    likely, sure = speedup.interval(0.95), speedup.interval(SURE)
    p_value = speedup.p_value()
    if max(baseline.disturbance, variant.disturbance) > DISTURBED:
        # Pairing itself may have made the difference, so allow for the solo ratio too.
        solo = baseline.solo / variant.solo
        likely, sure = (
            (min(low, solo), max(high, solo)) for low, high in (likely, sure)
        )
        p_value = 1.0 if sure[0] <= 1 <= sure[1] else p_value
    metrics = {
        "speedup": speedup.value,
        "verdict": verdict_of(speedup.value, likely, sure),
    }
    if math.isfinite(likely[1]):
        metrics |= {"speedup_low": likely[0], "speedup_high": likely[1]}
    return metrics | {
        "p_value": p_value,
        "interval_over": speedup.over,
        "uneven": speedup.is_uneven,
    }


def describe_work(lineup: Lineup, result: Result) -> None:
    """Add what only the process that did the work can know."""
    prepared = lineup.prepared(result.variant)
    result.metrics["first_call_seconds"] = prepared.first_seconds[result.part]
    result.metrics |= prepared.backend.metrics()
    if built := result.metrics.get("compile_seconds"):
        cache = result.metrics["compile_cache"]
        result.summary += (
            f", compiled in {format_seconds(built)}"
            + f" ({cache} cache)" * (cache != "none")
        )
    if "rates" in lineup.features:
        lineup.features["rates"](lineup, result)
    result.settings = {"grad": prepared.grad_mode("backward" in result.part)}
    result.settings["cache"] = cache_of(lineup, result.variant)
    if lineup.options("timing", result.variant).get("cuda_graph"):
        result.settings["cuda_graph"] = True


@dataclass
class Findings:
    lineup: Lineup
    phase: str
    series: dict[str, Series] = field(default_factory=dict)
    errors: dict[str, BaseException | None] = field(default_factory=dict)
    skipping: dict[str, float] = field(default_factory=dict)  # Shares of the steps.
    doubts: dict[str, tuple[str, str]] = field(default_factory=dict)

    def statuses(self, name: str, phase: str) -> dict[str, str]:
        """What equivalence found on the parts that a phase depends on."""
        found = self.lineup.equivalence.get(name, {})
        if phase == "forward":
            return {k: status for k, status in found.items() if k != "gradients"}
        return found if phase == "step" else {"gradients": "skipped"} | found

    def bias(self, name: str) -> float:
        sides = self.lineup.baseline, name
        if all(self.lineup.prepared(side).backend.name == "eager" for side in sides):
            return OBJECT_BIAS
        shortest = min(self.series[side].solo for side in sides)
        return PLACEMENT_BIAS + min(0.05, BUILT_BIAS_SECONDS / shortest)

    def describe(self, result: Result) -> None:
        describe_work(self.lineup, result)

    def look_again(self, name: str) -> None:
        if self.skipping[name] > 0.1:
            doubt = f"the loss scaler skipped {self.skipping[name]:.0%} of the steps"
            self.doubts[name] = "inconclusive", doubt
        agreed = set(self.statuses(name, "forward").values()) == {"pass"}
        if agreed and (problem := self.lineup.recheck(name)):
            self.doubts[name] = "fail", f"after timing, {problem}"

    def add_speedup(self, result: Result, wanted: float | None) -> None:
        name, baseline = result.variant, self.lineup.baseline
        found = compare_times(self.series[baseline], self.series[name], self.bias(name))
        found["checked"] = set(self.statuses(name, self.phase).values()) == {"pass"}
        result.metrics |= found
        low, high = found.get("speedup_low", 0), found.get("speedup_high", math.inf)
        told = "{}x [{}, {}]".format(*map(format_ratio, (found["speedup"], low, high)))
        result.summary += f", {told} {found['verdict']}"
        result.summary += ", unchecked" * (not found["checked"])
        result.summary += ", by the means of uneven calls" * found["uneven"]
        if found["interval_over"] == "rounds":
            result.summary += f", from only {len(result.samples)} rounds"
        if wanted and high < wanted:
            result.mark("fail", f"the speed-up {told} is below min_speedup {wanted}")
        elif wanted and low <= wanted:
            doubt = f"the interval of {told} holds min_speedup {wanted}"
            result.mark("inconclusive", doubt)

    def judge_speed(self, result: Result) -> None:
        name, baseline = result.variant, self.lineup.baseline
        statuses = self.statuses(name, self.phase)
        wanted = self.lineup.options("timing", name).get("min_speedup")
        if name in self.doubts:
            result.mark(*self.doubts[name])
        elif name == baseline:
            result.summary += ", baseline" * (len(self.lineup.variants) > 1)
        elif wrong := [k for k in statuses if statuses[k] in ("fail", "error")]:
            doubt = f"no speed-up is given: equivalence/{wrong[0]} did not hold"
            result.mark("inconclusive", doubt)
        elif baseline not in self.series or baseline in self.doubts:
            result.summary += ", no baseline to compare with"
            if wanted:
                result.mark("inconclusive", "min_speedup needs the baseline's time")
        else:
            self.add_speedup(result, wanted)

    def fill(self, result: Result) -> None:
        one = self.series[result.variant]
        result.samples = [float(f"{seconds:.5g}") for seconds in one.samples]
        result.metrics = {
            "seconds": statistics.median(one.samples),
            "solo_seconds": one.solo,
            "calls": one.timed_calls,
            "rebuilds": len(one.rebuilds),
            "disturbed": len(self.series) > 1 and one.disturbance > DISTURBED,
        }
        result.summary = format_seconds(result.metrics["seconds"])
        if result.metrics["disturbed"]:
            result.summary += f" (alone {format_seconds(one.solo)})"
        self.judge_speed(result)
        self.describe(result)

    def results(self) -> Iterator[Result]:
        for name in self.series:
            try:
                self.look_again(name)
            except FAILURES as error:
                self.errors[name] = error
        for name in self.lineup.variants:
            if failure := self.errors.get(name):
                yield Result(name, "timing", self.phase).blame(failure)
            else:
                yield self.lineup.attempt(name, "timing", self.phase, self.fill)

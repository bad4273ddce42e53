"""From the times of one phase to its results."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ...core.errors import FAILURES
from ...core.lineup import Check, Contest
from ...core.results import NEEDS_A_RIVAL, Result, Status
from ...script.report import format_ratio, format_seconds
from .metrics import TimingMetrics
from .ratio_rules import RatioRules
from .ratios import SURE, Speedup, mean_seconds, rerun_allowance, verdict_of
from .schedule import DISTURBED, Series

GATE = "min_speedup"


def compare_times(baseline: Series, variant: Series, bias: float, unlike: float) -> TimingMetrics:
    speedup = Speedup.of(baseline.rebuilds, variant.rebuilds, bias)
    allowance = rerun_allowance(speedup.value, unlike, baseline.machine_state.slowness)
    speedup = replace(speedup, bias=speedup.bias + allowance)
    likely, sure = speedup.interval(0.95), speedup.interval(SURE)
    p_value = speedup.p_value()
    if max(baseline.disturbance, variant.disturbance) > DISTURBED:
        # Pairing itself may have made the difference, so allow for the solo ratio too.
        solo = baseline.solo / variant.solo
        likely, sure = ((min(a, solo), max(b, solo)) for a, b in (likely, sure))
        p_value = 1.0 if sure[0] <= 1 <= sure[1] else p_value
    found = TimingMetrics(speedup=speedup.value)
    found["verdict"] = verdict_of(speedup.value, likely, sure)
    if math.isfinite(likely[1]):
        found["speedup_low"], found["speedup_high"] = likely
    found["p_value"], found["interval_over"] = p_value, speedup.over
    found["uneven"] = speedup.is_uneven
    return found


@dataclass
class Findings:
    contest: Contest
    phase: str
    bias: Callable[[str], float]  # What may stay the same through all rebuilds, as a log.
    describe: Callable[[str, Result], None]  # Adds what only the work's process knows.
    series: dict[str, Series] = field(default_factory=dict)
    errors: dict[str, BaseException | None] = field(default_factory=dict)
    skipping: dict[str, float] = field(default_factory=dict)  # Shares of the steps.
    doubts: dict[str, str] = field(default_factory=dict)
    unlikeness: dict[str, float] = field(default_factory=dict)  # To the baseline.
    is_alone: bool = False  # Whether the spec has one variant, and nothing to hold it against.

    def __post_init__(self) -> None:
        self.rules = RatioRules(self.contest, self.phase, "speed-up")

    @cached_property
    def ratios(self) -> dict[str, TimingMetrics]:
        baseline, *others = self.contest.names
        if baseline not in self.series or self.series[baseline].machine_state.is_busy:
            return {}
        return {
            k: compare_times(self.series[baseline], one, self.bias(k), self.unlikeness.get(k, 0))
            for k in others
            if (one := self.series.get(k))
        }

    def seconds(self, name: str) -> float:
        """A variant's follows from the baseline's, as the pairs' ratio is known best."""
        if name in self.ratios:
            return self.seconds(self.contest.names[0]) / self.ratios[name]["speedup"]
        is_uneven = any(found["uneven"] for found in self.ratios.values())
        return mean_seconds(self.series[name].rebuilds, is_uneven)

    def look_again(self, name: str) -> None:
        if self.skipping[name] > 0.1:
            self.doubts[name] = f"the loss scaler skipped {self.skipping[name]:.0%} of the steps"
        self.rules.compare_again(name)

    def add_speedup(self, name: str, result: Result) -> None:
        one, found = self.series[name], self.ratios[name]
        found["checked"] = self.rules.is_checked(name)
        result.metrics = {**result.metrics, **found}
        low, high = found.get("speedup_low", 0), found.get("speedup_high", math.inf)
        told = "{}x [{}, {}]".format(*map(format_ratio, (found["speedup"], low, high)))
        result.summary += f", {told} {found['verdict']}"
        if not found["checked"]:
            result.summary += ", unchecked"
        if found["uneven"]:
            result.summary += ", by the means of uneven calls"
        if one.machine_state.slowness and self.unlikeness.get(name):
            result.summary += ", on a slowed core"
        if found["interval_over"] == "rounds":
            result.summary += f", from only {len(result.samples)} rounds"
        result.covered.demands += [GATE] if one.min_speedup else []
        if (least := one.min_speedup) and high < least:
            result.mark(Status.FAIL, f"the speed-up {told} is below min_speedup {least}")
        elif least and low <= least:
            doubt = f"the interval of {told} holds min_speedup {least}"
            result.mark(Status.INCONCLUSIVE, doubt)

    def judge_speed(self, name: str, result: Result) -> None:
        baseline, *others = self.contest.names
        one = self.series[name]
        has_baseline = baseline in self.series and baseline not in self.doubts
        objection = self.rules.objection(name, has_baseline and name not in self.ratios)
        # Work that is known to be wrong has no gate to decide.
        is_wrong = self.contest.account.wrong_in(*self.rules.key_of(name))
        result.gate = bool(one.min_speedup and (self.is_alone or name != baseline) and not is_wrong)
        if name in self.doubts:
            result.mark(Status.INCONCLUSIVE, self.doubts[name])
        elif name == baseline:
            result.summary += ", baseline" if others else ""
            if one.min_speedup and self.is_alone:
                result.mark(Status.INCONCLUSIVE, f"min_speedup is not judged; {NEEDS_A_RIVAL}")
        elif objection:
            result.mark(*objection)
        elif not has_baseline:
            result.summary += ", no baseline to compare with"
            if one.min_speedup:
                result.mark(Status.INCONCLUSIVE, "min_speedup needs the baseline's time")
        else:
            self.add_speedup(name, result)

    def fill(self, name: str, result: Result) -> None:
        one = self.series[name]
        result.samples = [float(f"{seconds:.5g}") for seconds in one.samples]
        result.metrics = found = TimingMetrics(
            seconds=self.seconds(name),
            solo_seconds=one.solo,
            calls=one.timed_calls,
            rebuilds=len(one.rebuilds),
            disturbed=len(self.series) > 1 and one.disturbance > DISTURBED,
        )
        result.summary = format_seconds(found["seconds"])
        if one.machine_state.pace:
            found["calibration_seconds"] = one.machine_state.pace
        if one.machine_state.is_busy:
            found["busy"] = True
            result.summary += " on a busy machine"
        elif found["disturbed"]:
            result.summary += f" (alone {format_seconds(one.solo)})"
        self.judge_speed(name, result)
        result.covered.phases, result.covered.trials = [self.phase], len(one.rebuilds)
        self.describe(name, result)
        self.rules.describe(name, result)

    def results(self, check: Check) -> Iterator[Result]:
        for name in self.series:
            try:
                self.look_again(name)
            except FAILURES as error:
                self.errors[name] = error
        for name in self.contest.names:
            if failure := self.errors.get(name):
                yield self.contest.result(name, check.name, self.phase).blame(failure)
            else:
                yield self.contest.attempt(name, check, self.phase, partial(self.fill, name))

"""From the times of one phase to its results."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from ...core.errors import FAILURES
from ...core.lineup import Check, Lineup
from ...core.results import NEEDS_A_RIVAL, Result, Status
from ...script.report import format_seconds
from .metrics import TimingMetrics
from .ratio_rules import BUSY, RatioRules
from .ratios import Speedup, mean_seconds
from .schedule import DISTURBED, Series

GATE = "min_speedup"


@dataclass
class Findings:
    lineup: Lineup
    phase: str
    describe: Callable[[str, Result], None]  # Adds what only the work's process knows.
    series: dict[str, Series] = field(default_factory=dict)
    errors: dict[str, BaseException | None] = field(default_factory=dict)
    skipping: dict[str, float] = field(default_factory=dict)  # Shares of the steps.
    doubts: dict[str, str] = field(default_factory=dict)
    is_alone: bool = False  # Whether the spec has one variant, and nothing to hold it against.

    def __post_init__(self) -> None:
        self.rules = RatioRules(self.lineup, self.phase, "speed-up")

    @cached_property
    def ratios(self) -> dict[str, Speedup]:
        return {k: s.speedup() for k, s in self.series.items() if s.baseline and not s.is_busy}

    def seconds(self, name: str) -> float:
        """A variant's follows from the baseline's, as the pairs' ratio is known best."""
        if name in self.ratios:
            return self.seconds(self.lineup.names[0]) / self.ratios[name].value
        is_apart = any(one.is_timed_apart for one in self.series.values())
        times = self.series[name].solos if is_apart else self.series[name].samples
        return mean_seconds(times, any(found.is_uneven for found in self.ratios.values()))

    def look_again(self, name: str) -> None:
        if self.skipping[name] > 0.1:
            self.doubts[name] = f"the loss scaler skipped {self.skipping[name]:.0%} of the steps"
        self.rules.compare_again(name)

    def add_speedup(self, name: str, result: Result) -> None:
        one, found, is_checked = self.series[name], self.ratios[name], self.rules.is_checked(name)
        result.metrics = {**result.metrics, **found.metrics("speedup"), "verdict": found.verdict}
        result.metrics |= {"p_value": found.log.p_value(), "interval_over": one.over}
        result.metrics |= {"uneven": found.is_uneven, "checked": is_checked}
        notes = {
            f"{found} {found.verdict}": True,
            "unchecked": not is_checked,
            "by the means of uneven calls": found.is_uneven,
            "timed apart, as one slows the other": one.is_timed_apart,
            f"from only {len(one.samples)} rounds": one.over == "rounds",
        }
        result.summary += "".join(f", {note}" for note, applies in notes.items() if applies)
        result.covered.demands += [GATE] if one.min_speedup else []
        (low, high), least = found.interval(), one.min_speedup
        if least and high < least:
            result.mark(Status.FAIL, f"the speed-up {found} is below min_speedup {least}")
        elif least and low <= least:
            result.mark(Status.INCONCLUSIVE, f"the interval of {found} holds min_speedup {least}")

    def judge_precision(self, one: Series, result: Result) -> None:
        if not one.precision or result.status != Status.PASS:
            return
        found = one.speedup()
        reached, least = min(found.precision, 1), 2 * found.log.allowance
        result.metrics = {**result.metrics, "half_width": reached}
        told = f"it reached a precision of {100 * reached:.3g}%, not {100 * one.precision:g}%"
        if one.is_busy:
            result.mark(Status.INCONCLUSIVE, f"no precision is given: {BUSY}")
        elif reached > one.precision:
            cause = f"a rerun may move it by {least:.1%}, however long it is timed"
            cure = cause if least > one.precision else "a larger budget would go on for longer"
            result.mark(Status.INCONCLUSIVE, f"{told}; {cure}")

    def judge_speed(self, name: str, result: Result) -> None:
        baseline, *others = self.lineup.names
        one = self.series[name]
        has_baseline = baseline in self.series and baseline not in self.doubts
        objection = self.rules.objection(name, has_baseline and name not in self.ratios)
        # Work that is known to be wrong has no gate to decide.
        is_wrong = self.lineup.account.wrong_in(name, self.phase)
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
            solo_seconds=statistics.median(one.solos or one.samples),
            calls=one.timed_calls,
            rebuilds=one.lives,
            disturbed=len(self.series) > 1 and one.disturbance > DISTURBED,
            calibration_seconds=one.pace,
        )
        result.summary = format_seconds(found["seconds"])
        if one.is_busy:
            found["busy"] = True
            result.summary += " on a busy machine"
        elif found["seconds"] > DISTURBED * found["solo_seconds"] and found["disturbed"]:
            result.summary += f" (alone {format_seconds(found['solo_seconds'])})"
        self.judge_speed(name, result)
        self.judge_precision(one, result)
        result.covered.phases, result.covered.trials = [self.phase], one.lives
        self.describe(name, result)
        self.rules.describe(name, result)

    def results(self, check: Check) -> Iterator[Result]:
        for name in self.series:
            try:
                self.look_again(name)
            except FAILURES as error:
                self.errors[name] = error
        for name in self.lineup.names:
            if failure := self.errors.get(name):
                yield Result(name, check.name, self.phase).blame(failure)
            else:
                yield self.lineup.attempt(name, check, self.phase, partial(self.fill, name))

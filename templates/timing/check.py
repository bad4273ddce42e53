"""The timing check."""

import math
import statistics
from collections.abc import Iterator
from functools import partial

from ..core.lineup import Lineup
from ..core.report import format_ratio, format_seconds
from ..core.results import Result
from ..core.scope import FAILURES, Refusal, Skip, Table
from .blocks import BlockRunner
from .ratios import OBJECT_BIAS, PLACEMENT_BIAS, Speedup, verdict_of
from .schedule import DISTURBED, Schedule, Series

# A rebuild keeps what a backend built, and two builds of one model differ steadily.
BUILT_BIAS_SECONDS = 5e-6


def cache_of(lineup: Lineup, name: str) -> str:
    cache = lineup.scenario["checks"]["timing"].get("cache", "warm")
    kind = lineup.prepared(name).device.type
    return str(cache.get(kind, "warm") if isinstance(cache, dict) else cache)


def make_runner(lineup: Lineup, name: str, phase: str) -> BlockRunner:
    prepared, options = lineup.prepared(name), lineup.options("timing", name)
    if options.get("cuda_graph") and prepared.device.type != "cuda":
        raise Skip(
            'cuda_graph needs CUDA; to time both, set it to device.type == "cuda"'
        )
    for key in ("budget", "repeats", "min_speedup"):
        if not 0 < options.get(key, 1) < math.inf:
            raise Refusal(f"{key} must be above 0, not {options[key]}")
    prepared.start(lineup.draw(), with_backward="backward" in phase)
    runner = BlockRunner(prepared, phase)
    if cache_of(lineup, name) == "cold":
        runner.evict, runner.one_by_one = (
            lineup.features["cold_cache"](prepared.device),
            True,
        )
    if options.get("cuda_graph"):
        runner.capture = lineup.features["cuda_graph"]
        runner.rebuild()
    return runner


def measure_together(
    lineup: Lineup, runners: dict[str, BlockRunner], share: float
) -> dict[str, Series]:
    """A variant that raises is dropped, and the rest start again."""
    flags = lineup.session.flags
    while alive := {name: r for name, r in runners.items() if not r.error}:
        options = lineup.options("timing", next(iter(alive)))
        repeats = flags.repeats or (None if flags.budget else options.get("repeats"))
        budget = (flags.budget or options.get("budget", 1.0)) * share
        # A tight loop and single calls are not alike, so all are timed the same way.
        one_by_one = any(runner.one_by_one for runner in alive.values())
        for runner in alive.values():
            runner.one_by_one = one_by_one
        series = {
            name: Series(runner, lineup.options("timing", name).get("min_speedup"))
            for name, runner in alive.items()
        }
        try:
            Schedule(list(series.values()), budget).measure(
                repeats and math.ceil(repeats)
            )
            return series
        except FAILURES:
            if not any(runner.error for runner in alive.values()):
                raise
    return {}


def compare_times(baseline: Series, variant: Series, bias: float) -> Table:
    speedup = Speedup.of(baseline.rebuilds, variant.rebuilds, bias)
    likely, sure = speedup.interval(0.95), speedup.interval(0.99)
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


def statuses_for(lineup: Lineup, name: str, phase: str) -> dict[str, str]:
    """What equivalence found on the parts that this phase depends on."""
    found = lineup.equivalence.get(name, {})
    if phase == "forward":
        return {part: status for part, status in found.items() if part != "gradients"}
    return found if phase == "step" else {"gradients": "skipped"} | found


def judge_speed(
    lineup: Lineup, series: dict[str, Series], doubts: Table, result: Result
) -> None:
    name, baseline = result.variant, lineup.baseline
    statuses = statuses_for(lineup, name, result.part)
    wanted = lineup.options("timing", name).get("min_speedup")
    if doubts.get(name):
        result.mark(*doubts[name])
    elif name == baseline:
        result.summary += ", baseline" * (len(lineup.variants) > 1)
    elif wrong := [
        part for part, status in statuses.items() if status in ("fail", "error")
    ]:
        result.mark(
            "inconclusive", f"no speed-up is given: equivalence/{wrong[0]} did not hold"
        )
    elif baseline not in series or doubts.get(baseline):
        result.summary += ", no baseline to compare with"
        if wanted:
            result.mark("inconclusive", "min_speedup needs the baseline's time")
    else:
        sides = [lineup.prepared(side) for side in (baseline, name)]
        bias = OBJECT_BIAS
        if any(side.backend.name != "eager" for side in sides):
            shortest = min(series[side].solo for side in (baseline, name))
            bias = PLACEMENT_BIAS + min(0.05, BUILT_BIAS_SECONDS / shortest)
        found = compare_times(series[baseline], series[name], bias)
        found["checked"] = set(statuses.values()) == {"pass"}
        result.metrics |= found
        low, high = found.get("speedup_low", 0), found.get("speedup_high", math.inf)
        told = "{}x [{}, {}]".format(*map(format_ratio, (found["speedup"], low, high)))
        result.summary += f", {told} {found['verdict']}" + ", unchecked" * (
            not found["checked"]
        )
        result.summary += ", by the means of uneven calls" * found["uneven"]
        if found["interval_over"] == "rounds":
            result.summary += f", from only {len(result.samples)} rounds"
        if wanted and high < wanted:
            result.mark("fail", f"the speed-up {told} is below min_speedup {wanted}")
        elif wanted and low <= wanted:
            result.mark(
                "inconclusive", f"the interval of {told} holds min_speedup {wanted}"
            )


def fill_times(
    lineup: Lineup, series: dict[str, Series], doubts: Table, result: Result
) -> None:
    one, prepared = series[result.variant], lineup.prepared(result.variant)
    result.samples = [float(f"{seconds:.5g}") for seconds in one.samples]
    result.metrics = {
        "seconds": statistics.median(one.samples),
        "first_call_seconds": prepared.first_seconds[result.part],
        "solo_seconds": one.solo,
        "calls": one.timed_calls,
        "rebuilds": len(one.rebuilds),
        "disturbed": len(series) > 1 and one.disturbance > DISTURBED,
    }
    result.summary = format_seconds(result.metrics["seconds"])
    if result.metrics["disturbed"]:
        result.summary += f" (alone {format_seconds(one.solo)})"
    judge_speed(lineup, series, doubts, result)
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


def time_phase(lineup: Lineup, phase: str, share: float) -> Iterator[Result]:
    runners: dict[str, BlockRunner] = {}
    errors: dict[str, BaseException | None] = {}
    for name in lineup.variants:
        try:
            runners[name] = make_runner(lineup, name, phase)
        except FAILURES as error:
            errors[name] = error
    series = measure_together(lineup, runners, share)
    errors |= {name: runner.error for name, runner in runners.items()}
    skipping = {name: runners[name].skipped_share() for name in series}
    runners.clear()
    doubts: dict[str, tuple[str, str]] = {}
    for name in series:
        if skipping[name] > 0.1:
            doubts[name] = (
                "inconclusive",
                f"the loss scaler skipped {skipping[name]:.0%} of the steps",
            )
        try:
            agreed = set(statuses_for(lineup, name, "forward").values()) == {"pass"}
            if agreed and (problem := lineup.recheck(name)):
                doubts[name] = "fail", f"after timing, {problem}"
        except FAILURES as error:
            errors[name] = error
    for name in lineup.variants:
        if failure := errors[name]:
            yield Result(name, "timing", phase).blame(failure)
        else:
            yield lineup.attempt(
                name, "timing", phase, partial(fill_times, lineup, series, doubts)
            )


def check_timing(lineup: Lineup) -> Iterator[Result]:
    phases = lineup.phases("timing")
    for phase in phases:
        yield from time_phase(lineup, phase, 1 / len(phases))

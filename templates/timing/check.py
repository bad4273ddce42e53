"""The timing check."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..core.lineup import Lineup
from ..core.results import Result
from ..core.scope import FAILURES, Refusal, Skip
from .blocks import BlockRunner
from .findings import Findings, cache_of
from .schedule import Schedule, Series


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


def effort_of(lineup: Lineup, name: str) -> tuple[float, int | None]:
    """The seconds for each variant in one phase, and the number of calls if it is fixed."""
    flags, options = lineup.session.flags, lineup.options("timing", name)
    repeats = flags.repeats or (None if flags.budget else options.get("repeats"))
    budget = flags.budget or options.get("budget", 1.0)
    return budget / len(lineup.phases("timing")), repeats and math.ceil(repeats)


def measure_survivors(
    runners: dict[Any, Any], measure: Callable[[dict[Any, Any]], dict[Any, Series]]
) -> dict[Any, Series]:
    """A runner that raises is dropped, and the rest start again."""
    while alive := {key: r for key, r in runners.items() if not r.error}:
        try:
            return measure(alive)
        except FAILURES:
            if not any(runner.error for runner in alive.values()):
                raise
    return {}


def time_phase(lineup: Lineup, phase: str) -> Findings:
    def measure(alive: dict[str, BlockRunner]) -> dict[str, Series]:
        # A tight loop and single calls are not alike, so all are timed the same way.
        one_by_one = any(runner.one_by_one for runner in alive.values())
        for runner in alive.values():
            runner.one_by_one = one_by_one
        series = {
            name: Series(runner, lineup.options("timing", name).get("min_speedup"))
            for name, runner in alive.items()
        }
        budget, repeats = effort_of(lineup, next(iter(alive)))
        Schedule(list(series.values()), budget).measure(repeats)
        return series

    found, runners = Findings(lineup, phase), {}
    for name in lineup.variants:
        try:
            runners[name] = make_runner(lineup, name, phase)
        except FAILURES as error:
            found.errors[name] = error
    found.series = measure_survivors(runners, measure)
    found.errors |= {name: runner.error for name, runner in runners.items()}
    found.skipping = {name: runners[name].skipped_share() for name in found.series}
    return found


def check_timing(lineup: Lineup) -> Iterator[Result]:
    for phase in lineup.phases("timing"):
        yield from time_phase(lineup, phase).results()

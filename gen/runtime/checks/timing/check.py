"""The timing check."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import FAILURES, Refusal, released
from ...core.lineup import Check, Lineup
from ...core.results import Result, Role, Status
from ...core.scope import Formula, Scope
from ...script.report import counted, format_seconds
from .blocks import BlockRunner
from .costs import describe_costs
from .distant import DistantRunner
from .findings import GATE, Findings
from .likeness import unlikeness_of
from .lives import ForkingSchedule
from .ratio_rules import Habits, stalls_among
from .schedule import Series
from .stopwatch import DeviceStopwatch


class TimingOption:
    """One that needs code of its own, which is then linked only where it is used."""

    def apply(self, runner: BlockRunner, scope: Scope) -> None:
        """Before the work is timed."""

    def describe(self, lineup: Lineup, key: str, result: Result) -> None:
        """After it is."""


def measure_survivors(runners: dict[Any, Any], measure: Formula) -> dict[Any, Series]:
    """A runner that raises is dropped, and the rest start again."""
    while alive := {key: r for key, r in runners.items() if not r.error}:
        try:
            return dict(measure(alive))
        except FAILURES:
            if not any(runner.error for runner in alive.values()):
                raise
    return {}


def runner_on(lineup: Lineup, name: str, timing: "Timing", phase: str) -> BlockRunner:
    return timing.make_runner(lineup, name, phase)


def described_by(runner: BlockRunner, timing: "Timing", lineup: Lineup, result: Result) -> Result:
    timing.describe_here(lineup, runner, result)
    return result


@dataclass
class Timing(Check):
    name, role, needs = "timing", Role.SPEED, [Role.PROOF]
    crosses = only_times = True
    phases: Sequence[str] = ()
    budget: float = 1.0
    repeats: int | None = None
    min_speedup: float | None = None
    precision: float | None = None
    cache: TimingOption | None = None
    cuda_graph: TimingOption | None = None
    clock: str = "wall"
    flops: TimingOption | None = None
    bytes: TimingOption | None = None
    items: TimingOption | None = None
    roofline: TimingOption | None = None  # Last, as it reads the amounts.

    def needs_backward(self) -> bool:
        return any("backward" in phase for phase in self.phases)

    def named_parts(self) -> Sequence[str]:
        return self.phases

    def gates(self) -> Sequence[str]:
        return [GATE] if self.min_speedup and not callable(self.min_speedup) else []

    def extras(self) -> dict[str, TimingOption]:
        return {k: v for k, v in vars(self).items() if isinstance(v, TimingOption)}

    def make_runner(self, lineup: Lineup, name: str, phase: str) -> BlockRunner:
        if not lineup.side(name).is_here:
            return DistantRunner(lineup, name, lineup.hold(name, runner_on, self, phase))
        prepared, options = lineup.prepared(name), vars(lineup.options(self, name))
        for key in ("budget", "repeats", "min_speedup", "precision"):
            if options[key] is not None and not 0 < options[key] < math.inf:
                raise Refusal(f"{key} must be above 0, not {options[key]}")
        if (precision := self.precision_of(lineup, name)) and precision >= 1:
            raise Refusal(f"precision is a share, as in 0.01 for 1%, and cannot be {precision:g}")
        prepared.start(lineup.case.draw(), backward="backward" in phase)
        runner = BlockRunner(prepared, phase)
        if self.clock == "device" and prepared.device.type == "cuda":
            runner.stopwatch, runner.settings["clock"] = DeviceStopwatch(), "device"
        for extra in self.extras().values():
            extra.apply(runner, lineup.scope(name))
        return runner

    def effort(self, lineup: Lineup, name: str) -> tuple[float, int | None]:
        """The seconds for each variant in one phase, and the number of calls if fixed."""
        flags, options = lineup.session.flags, lineup.options(self, name)
        repeats = flags.repeats or (None if flags.budget else options.repeats)
        budget = (flags.budget or options.budget) / len(lineup.phases(self.phases))
        return budget, repeats and math.ceil(repeats)

    def precision_of(self, lineup: Lineup, name: str) -> float | None:
        return lineup.session.flags.precision or lineup.options(self, name).precision

    def describe(self, lineup: Lineup, runner: BlockRunner, result: Result) -> None:
        vars(result).update(vars(runner.apply(described_by, self, lineup, result)))

    def describe_here(self, lineup: Lineup, runner: BlockRunner, result: Result) -> None:
        halves, built = runner.prepared.first_seconds, runner.prepared.backend.metrics()
        first = sum(halves[half] for half in result.part.split("_"))
        result.metrics = {**result.metrics, "first_call_seconds": first, **built}
        if seconds := built.get("compile_seconds"):
            result.summary += f", compiled in {format_seconds(seconds)}"
            if built["compile_cache"] != "none":
                result.summary += f" ({built['compile_cache']} cache)"
        if skips := built.get("cuda_graph_skips"):
            result.summary += f", {counted(skips, 'graph')} not recorded as CUDA graphs"
        if "speedup" in result.metrics:
            own, base = runner.prepared.variant, lineup.prepared(lineup.baseline).variant
            keys = [
                k for k in ("inputs", "output") if getattr(own, k) not in (None, getattr(base, k))
            ]
            result.summary += f", its own {' and '.join(keys)} untimed" if keys else ""
        result.summary += ", its inputs' set-up untimed" if runner.set_up else ""
        if (
            kept := [k for k in runner.set_up if runner.set_up[k]]
        ) and result.status == Status.PASS:
            told = (
                f"an input makes its `{kept[0]}` on first use, which is untimed and may be the work"
            )
            result.mark(Status.INCONCLUSIVE, f"{told}; make it beforehand, or in each call")
        describe_costs(runner, result)
        result.settings = runner.settings
        for key, extra in self.extras().items():
            extra.describe(lineup, key, result)

    def time_phase(self, lineup: Lineup, phase: str) -> Findings:
        def measure(alive: dict[str, BlockRunner]) -> dict[str, Series]:
            # A tight loop and single calls are not alike, so all are timed the same way.
            one_by_one, series = any(r.one_by_one for r in alive.values()), dict[str, Series]()
            for name, runner in alive.items():
                runner.one_by_one, least = one_by_one, lineup.options(self, name).min_speedup
                first = series.get(lineup.baseline)
                precision = self.precision_of(lineup, name) if first or len(alive) == 1 else None
                series[name] = Series(runner, least, precision, unlikeness.get(name, 0), first)
            budget, repeats = self.effort(lineup, next(iter(alive)))
            sides = [runner.prepared for runner in alive.values()]
            ForkingSchedule(
                list(series.values()),
                budget,
                may_fork=all(s.device.type == "cpu" and s.variant.side.is_here for s in sides),
                stalls_so_far=lambda: stalls_among((lineup, name) for name in alive),
                sets_threads=any(side.settings.threads for side in sides),
            ).measure(repeats)
            return series

        runners: dict[str, BlockRunner] = {}
        found = Findings(lineup, phase, lambda k, r: self.describe(lineup, runners[k], r))
        for name in lineup.names:
            try:
                runners[name] = self.make_runner(lineup, name, phase)
            except FAILURES as error:
                found.errors[name] = released(error)
        found.is_alone = len(lineup.scenario.variants) == 1
        found.rules.habits = {name: Habits.of(runner) for name, runner in runners.items()}
        for runner in runners.values() if found.rules.needs_fresh_inputs else ():
            runner.use_fresh_inputs()
        unlikeness = unlikeness_of(runners)
        found.series = measure_survivors(runners, measure)
        found.errors |= {name: runner.error for name, runner in runners.items()}
        found.skipping = {name: runners[name].skipped_share() for name in found.series}
        return found

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for phase in lineup.phases(self.phases):
            yield from self.time_phase(lineup, phase).results(self)

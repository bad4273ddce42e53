"""The throughput check: many callers at once, through torch.utils.ThroughputBenchmark."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import torch
from torch.utils.throughput_benchmark import ThroughputBenchmark

from ..core.devices import seed_all, synchronize
from ..core.errors import FAILURES, Refusal, Skip
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.results import Result, Role, Status
from ..core.scope import Formula, Scope, evaluate
from ..judge.evidence import Rule
from ..judge.verdict import judge_plainly
from ..script.report import counted, format_seconds
from ..values.copying import Copier
from ..values.snapshot import Snapshot
from ..values.trees import leaves
from .equivalence.observation import save_leaves
from .files import output_file
from .per_variant import VariantCheck
from .timing.ratio_rules import RatioRules


class Served(torch.nn.Module):
    """Any call as a module. It keeps errors, which would abort the process from a C++ thread."""

    def __init__(self, call: Formula, device: torch.device) -> None:
        super().__init__()
        self.call, self.device = call, device
        self.errors: list[BaseException] = []

    def forward(self, *args: object, **kwargs: object) -> object:
        try:
            output = self.call(*args, **kwargs)
        except FAILURES as error:
            self.errors.append(error)
            return None
        synchronize(self.device)
        return output


def direct_request(prepared: Prepared) -> tuple[Any, tuple[Any, ...], Scope]:
    """If the call only hands its inputs to the model: the model, and how it is called."""
    named = dict(zip(prepared.variant.arguments(), prepared.args, strict=False))
    if prepared.call is prepared.variant.call and "model" in named:
        seen: list[Any] = []

        def record(*args: object, **kwargs: object) -> object:
            seen.append((args, kwargs))
            return record

        with contextlib.suppress(*FAILURES):
            if prepared.call(*(named | {"model": record}).values()) is record and len(seen) == 1:
                args, kwargs = seen[0]
                if set(map(id, (*args, *kwargs.values()))) <= set(map(id, prepared.args)):
                    return named["model"], args, kwargs
    return prepared.call, prepared.args, {}


def load_benchmark(
    lineup: Lineup, prepared: Prepared, trials: int
) -> tuple[Any, Served, Callable[[], object]]:
    """Adds each set of inputs, once run_once has given what a direct call gives."""
    benchmark: Any = None
    for trial in range(trials):
        prepared.start(lineup.case.draw(trial))
        inputs, state = Snapshot(prepared.inputs.arguments), Snapshot(prepared.weights.model)
        with prepared.entered():
            expected = Copier().tree(prepared.run("forward", prepared.call, *prepared.args))
            if inputs.changed():
                raise Skip("the work changes its inputs, which all callers would share")
            call, args, kwargs = direct_request(prepared)
            if benchmark is None:
                served = Served(call, prepared.device)
                # A ScriptModule is served without the GIL, but nothing could then wait for a GPU.
                is_native = (
                    isinstance(call, torch.jit.ScriptModule) and prepared.device.type == "cpu"
                )
                benchmark = ThroughputBenchmark(call if is_native else served)
            state.restore()
            seed_all(prepared.draw.seed + 2)
            actual = benchmark.run_once(*args, **kwargs)
        if served.errors:
            raise served.errors[0]
        want, got = (save_leaves(leaves(side, "output")) for side in (expected, actual))
        found = judge_plainly(want, got, Rule(equal_nan=True, against="a direct call"))
        if found.status == Status.FAIL:
            raise AssertionError(f"run_once differs from a direct call in {found.reason}")
        benchmark.add_input(*args, **kwargs)
    return benchmark, served, partial(benchmark.run_once, *args, **kwargs)


class Load(TypedDict):
    callers: int
    latency_seconds: float
    iterations_per_second: float


@dataclass
class Throughput(VariantCheck):
    name, needs = "throughput", [Role.PROOF]
    callers: int | list[int] = 1
    warmup: int = 10
    repeats: int = 100
    trials: int = 1
    profile: bool = False

    def fill(self, lineup: Lineup, result: Result) -> None:
        prepared, options = lineup.prepared(result.variant), lineup.options(self, result.variant)
        callers = options.callers if isinstance(options.callers, list) else [options.callers]
        counts = [evaluate(count, lineup.scope(result.variant)) for count in callers]
        warmup, trials = options.warmup, options.trials
        repeats = lineup.session.flags.repeats or options.repeats
        if min(*counts, trials, repeats, warmup + 1) < 1:
            raise Refusal("callers, trials and repeats must be at least 1, and warmup at least 0")
        try:
            benchmark, served, run_once = load_benchmark(lineup, prepared, trials)
        except AssertionError as error:
            if "run_once differs" not in str(error):
                raise
            result.mark(Status.FAIL, str(error))
            return
        rows = []
        with prepared.entered(), prepared.steady():
            for count in counts:
                stats = benchmark.benchmark(count, warmup, repeats)
                latency, rate = stats.latency_avg_ms / 1e3, stats.iters_per_second
                rows.append(
                    Load(callers=count, latency_seconds=latency, iterations_per_second=rate)
                )
            # On this thread: the benchmark's own trace is empty, as it misses the callers'.
            if options.profile:
                with torch.profiler.profile(record_shapes=True) as profiler:
                    for _ in range(min(repeats, 100)):
                        run_once()
                profiler.export_chrome_trace(output_file(lineup, result, ".trace.json"))
        if served.errors:
            raise served.errors[0]
        result.metrics = {**rows[-1], "scaling": rows, **prepared.backend.metrics()}
        lines = [
            f"{counted(row['callers'], 'caller')}: {format_seconds(row['latency_seconds'])} each, {row['iterations_per_second']:,.0f}/s"
            for row in rows
        ]
        result.summary, result.details = lines[-1], lines if rows[1:] else []
        result.covered.trials = trials
        if result.variant != lineup.baseline:
            self.hold_to_rules(lineup, result)

    def hold_to_rules(self, lineup: Lineup, result: Result) -> None:
        """A reader makes a ratio of two rates."""
        rules = RatioRules.for_calls(lineup, [lineup.baseline, result.variant])
        rules.noun = "verdict"
        if objection := rules.objection(result.variant):
            result.mark(*objection)
        elif result.variant in rules.habits and rules.habits[result.variant].remembers:
            told = "it is quicker on inputs that it has seen, and all callers repeat theirs"
            result.mark(Status.INCONCLUSIVE, told)
        else:
            result.metrics = {**result.metrics, "checked": rules.is_checked(result.variant)}
            result.summary += "" if result.metrics["checked"] else ", unchecked"

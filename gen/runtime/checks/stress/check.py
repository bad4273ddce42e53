"""The stress check."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...core.errors import FAILURES, Refusal, Skip
from ...core.lineup import Lineup
from ...core.results import Result, Status
from ...core.scenario import Check
from ...core.scope import Scope
from ...values.trees import tensors_in
from ..equivalence.second_looks import constant_names, is_built_from_inputs
from ..equivalence.sides import Sides
from ..equivalence.training import equivalence_of
from .plans import Plans
from .probe_runner import ProbeRunner
from .probes import PARTS, Probe, read_replay
from .search import Search, StressMetrics
from .sizes import Sizes
from .space import Space
from .staging import Stage, Stager


def known_to_fail(lineup: Lineup, name: str) -> set[str]:
    """The parts of equivalence that the variant's known failures excuse."""
    found, known = set(), lineup.prepared(name).variant.known_failures
    for part, status in lineup.agreement.statuses.get(name, {}).items():
        if known and status.is_failure:
            known.apply(lineup, result := Result(name, "equivalence", part, status), True)
            found |= {part} if result.status == Status.XFAIL else set()
    return found


@dataclass
class Stress(Check):
    name, is_matrix = "stress", True
    space: Space = field(default_factory=Space)
    parts: Sequence[str] = PARTS
    trials: int | None = None
    budget: float = 60
    vary: Scope = field(default_factory=dict)
    inputs: Sequence[str] = ()
    nonfinite: bool = False

    def stager(self, sides: Sides) -> Stager:
        space = replace(self.space, listed=self.inputs)
        return Stager(
            space, Sizes(sides.lineup.case, space, self.vary), is_built_from_inputs(sides)
        )

    def stage_of(self, sides: Sides, part: str, counterexample: object) -> tuple[Stage, Probe]:
        probe = read_replay(f"{part} {counterexample}")[1]
        return self.stager(sides).stage(probe, anew=True), probe

    def search_for(self, lineup: Lineup, name: str) -> Search:
        if name == lineup.baseline:
            raise Skip("there is no other variant to hold against it")
        if lineup.is_lossy(name):
            raise Skip("it is lossy, so `quality` judges it")
        options, sides = lineup.options(self, name), Sides(lineup, lineup.baseline, name)
        if not 0 < options.budget < math.inf or (options.trials is not None and options.trials < 1):
            raise Refusal("budget and trials must be above 0")
        if "output" in (ignored := known_to_fail(lineup, name)):
            raise Skip("its output is a known failure")
        runner = ProbeRunner(
            sides, equivalence_of(lineup.scenario), stager := self.stager(sides), ignored
        )
        constants = constant_names(sides)
        plans = Plans(
            stager.space,
            stager.sizes,
            lineup.case.draw().inputs,
            has_gradients=len(runner.modes) > 1,
            has_constants=bool(constants),
            trains=lineup.scenario.trains,
            nonfinite=bool(options.nonfinite),
        )
        own = runner.attempt(())  # It may compile, which is no part of the budget.
        return Search(
            runner, plans, constants, own, options.trials, time.monotonic() + options.budget
        )

    def parts_of(self, search: Search) -> list[str]:
        """Those that apply."""
        sides, draw = search.runner.own, search.plans.sizes.case.draw()
        applies = {part: next(search.plans.of(part), None) is not None for part in self.parts}
        weights = tensors_in([sides.baseline.weights.everything(), draw.values])
        # A model that is built from the inputs may keep them by right.
        barred = {"weights": not weights, "calls": search.runner.stager.is_built_from_inputs}
        return [part for part in PARTS if applies.get(part) and not barred.get(part)]

    def on_own_inputs(self, search: Search, result: Result, is_first: bool) -> None:
        plain = search.own
        if plain.status == Status.SKIPPED:
            raise Skip(plain.reason)
        if not is_first:
            raise Skip("it already differs on the spec's own inputs")
        if plain.has_raised:
            raise Refusal(plain.reason)
        search.report(result, search.shrunk((), plain), StressMetrics(trials=1, set_aside=0))

    def results_of(self, lineup: Lineup, name: str) -> Iterator[Result]:
        try:
            replay = lineup.session.flags.replay
            chosen = None if replay is None else read_replay(replay)
            search = self.search_for(lineup, name)
            parts = self.parts_of(search)
            if not (parts or chosen):
                raise Skip(f"the spec has nothing to vary in {' or '.join(self.parts)}")
        except FAILURES as error:
            yield Result(name, self.name, self.parts[0]).blame(error)
            return
        if chosen:
            yield lineup.attempt(name, self, chosen[0], partial(search.replay, probe=chosen[1]))
            return
        for index, part in enumerate(parts):
            if part != "values":
                search.runner.renew()
            share = (search.end - time.monotonic()) / (len(parts) - index)
            fill = partial(search.run, until=time.monotonic() + share)
            if search.own.status in (Status.FAIL, Status.SKIPPED):
                fill = partial(self.on_own_inputs, search, is_first=not index)
            result = lineup.attempt(name, self, part, fill)
            search.plans.has_failed |= result.status == Status.FAIL
            yield result

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in lineup.names[1:] if len(lineup.scenario.variants) > 1 else lineup.names:
            for result in self.results_of(lineup, name):
                if result.status == Status.FAIL:
                    statuses = lineup.agreement.statuses.setdefault(name, {})
                    statuses[f"{self.name}/{result.part}"] = result.status
                yield result

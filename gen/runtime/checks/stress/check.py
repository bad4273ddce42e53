"""The stress check."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...core.case import Case
from ...core.errors import FAILURES, Refusal, Skip
from ...core.lineup import Check, Lineup
from ...core.results import Result, Role, Status
from ...core.scope import Scope
from ...core.side import remade
from ...judge.verdict import Verdict
from ...values.trees import tensors_in
from ..equivalence.check import Equivalence
from ..equivalence.coverage import is_all_data_taken, items_among
from ..equivalence.second_looks import constant_names, is_built_from_inputs
from ..equivalence.sides import Sides
from ..equivalence.training import equivalence_of
from .bounds import COULD_CRASH, writes_out_of_bounds
from .plans import Plans
from .probe_runner import GuardedRunner, ProbeRunner
from .probes import BOUNDS, PARTS, Probe, read_replay
from .search import Search, StressMetrics, joined
from .sizes import Sizes
from .space import Space
from .staging import Stage, Stager


def known_to_fail(lineup: Lineup, name: str) -> set[str]:
    """The parts of equivalence that the variant's known failures excuse."""
    own = (r for r in lineup.found if (r.variant, r.check) == (name, Equivalence.name))
    return {result.part for result in own if result.status == Status.XFAIL}


def tell_blind_spots(sides: Sides, parts: list[str], result: Result) -> None:
    """Those that equivalence would cover, if it ran."""
    lineup, found = sides.lineup, {"output": Verdict()}
    if any(isinstance(one, Equivalence) for one in lineup.session.chosen(lineup.scenario.checks)):
        return
    if not is_all_data_taken(sides) and items_among(lineup, 2) > 1:
        result.covered.leaves_items = True
        result.details.append("it varies the first item alone; add `equivalence` for the rest")
    if "weights" not in parts:
        equivalence_of(lineup.scenario).doubt_constants(sides, [False], found)
        result.status, result.reason = found["output"].status, found["output"].reason


@dataclass
class Stress(Check):
    name, role = "stress", Role.PROOF
    covers = Equivalence.covers
    is_matrix = replays = crosses = True
    nothing_to_do = "there is no other variant to hold against it"
    space: Space = field(default_factory=Space)
    parts: Sequence[str] = ()  # By default, all that apply.
    trials: int | None = None
    budget: float = 60
    vary: Scope = field(default_factory=dict)
    inputs: Sequence[str] = ()
    nonfinite: bool = False

    def named_parts(self) -> Sequence[str]:
        return self.parts

    def for_live(self, inputs: Sequence[str], sizes: Sequence[str]) -> "Stress":
        return replace(
            self, space=Space(sizes=dict.fromkeys(sizes, 1)), inputs=self.inputs or inputs
        )

    def stager_in(self, case: Case, *ways: bool) -> Stager:
        space = replace(self.space, listed=self.inputs)
        return Stager(space, Sizes(case, space, self.vary), *ways)

    def stager(self, sides: Sides) -> Stager:
        ways = is_built_from_inputs(sides), sides.lineup.side(sides.first).is_live
        return remade(Stress.stager_in, self, sides.lineup.case, *ways)

    def stage_of(self, sides: Sides, part: str, counterexample: object) -> tuple[Stage, Probe]:
        probe = read_replay(f"{part} {counterexample}")[1]
        return self.stager(sides).stage(probe, anew=True), probe

    def searches_for(self, lineup: Lineup, name: str) -> tuple[Search, Search]:
        """For the other parts, and for `bounds`, which alone needs no second variant."""
        if name == lineup.baseline and BOUNDS not in self.parts:
            raise Skip(self.nothing_to_do)
        options, sides = lineup.options(self, name), Sides(lineup, lineup.baseline, name)
        if not 0 < options.budget < math.inf or (options.trials is not None and options.trials < 1):
            raise Refusal("budget and trials must be above 0")
        if "output" in (ignored := known_to_fail(lineup, name)):
            raise Skip("its output is a known failure")
        given = sides, equivalence_of(lineup.scenario), (stager := self.stager(sides)), ignored
        runner, guarded = ProbeRunner(*given), GuardedRunner(*given)
        # These may compile, which is no part of the budget.
        first = guarded.attempt(()) if BOUNDS in (self.parts or PARTS) else None
        own = first if first and first.corrupts else runner.attempt(())
        constants = constant_names(sides)
        plans = Plans(
            stager.space,
            stager.sizes,
            lineup.case.draw().inputs,
            has_gradients=len(runner.modes) > 1,
            has_constants=bool(constants),
            trains=lineup.scenario.trains,
            nonfinite=bool(options.nonfinite),
            has_values="values" in (self.parts or PARTS),
            configs=lineup.kernels_of(name).configs,
        )
        end = time.monotonic() + options.budget
        search = Search(runner, plans, constants, own, options.trials, end)
        return search, replace(search, runner=guarded)

    def parts_of(self, search: Search) -> list[str]:
        """Those that apply."""
        sides, draw = search.runner.own, search.plans.sizes.case.draw()
        applies = {
            part: next(search.plans.of(part), None) is not None for part in self.parts or PARTS
        }
        derived = {k: v for k, v in draw.values.items() if k not in draw.item_names}
        weights = tensors_in([sides.baseline.weights.everything(), derived])
        # A model that is built from the inputs may keep them by right.
        barred = {"weights": not weights, "calls": search.runner.stager.is_built_from_inputs}
        barred |= dict.fromkeys(set(PARTS) - {BOUNDS} if sides.first == sides.second else (), True)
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

    def within_bounds(self, guarded: Search, search: Search, parts: int, result: Result) -> None:
        if search.own.status == Status.SKIPPED:
            raise Skip(search.own.reason)
        if not guarded.runner.is_costly:
            guarded.runner.renew()
        guarded.run(result, time.monotonic() + (guarded.end - time.monotonic()) / parts)
        if parts > 1 and result.status == Status.FAIL and not guarded.corrupts:
            # The fault that came first may hide a write at another size.
            guarded.corrupts = any(
                guarded.runner.attempt(p).corrupts for p in guarded.probes(BOUNDS)
            )
        if parts > 1 or result.status == Status.FAIL:
            return
        # Alone, it also answers for the values on the spec's own inputs.
        if search.own.status == Status.FAIL:
            self.on_own_inputs(search, result, is_first=True)
        elif result.status == search.own.status == Status.PASS:
            result.covered = joined([result.covered, *search.own.covered], result.covered.trials)
            tell_blind_spots(search.runner.own, [BOUNDS], result)

    def results_of(self, lineup: Lineup, name: str) -> Iterator[Result]:
        try:
            replay = lineup.session.flags.replay
            chosen = None if replay is None else read_replay(replay)
            search, guarded = self.searches_for(lineup, name)
            parts = self.parts_of(search)
            if parts == [BOUNDS] and not (chosen or self.parts):
                raise Skip(f"the spec has nothing to vary in {' or '.join(PARTS[:-1])}")
        except FAILURES as error:
            for part in self.parts or PARTS[:1]:
                yield Result(name, self.name, part).blame(error)
            return
        if chosen:
            fill = partial((guarded if chosen[0] == BOUNDS else search).replay, probe=chosen[1])
            yield lineup.attempt(name, self, chosen[0], fill)
            return
        # It goes first, as a write out of bounds would corrupt this process in any other part.
        others = [part for part in parts if part != BOUNDS]
        fill = partial(self.within_bounds, guarded, search, len(parts))
        bounds = [lineup.attempt(name, self, BOUNDS, fill)] if BOUNDS in parts else []
        for index, part in enumerate(others):
            if guarded.corrupts:
                yield Result(name, self.name, part).mark(Status.SKIPPED, COULD_CRASH)
                continue
            if part != "values":
                search.runner.renew()
            share = (search.end - time.monotonic()) / (len(others) - index)
            fill = partial(search.run, until=time.monotonic() + share)
            if search.own.status in (Status.FAIL, Status.SKIPPED):
                fill = partial(self.on_own_inputs, search, is_first=not index)
            result = lineup.attempt(name, self, part, fill)
            if not index and result.status == Status.PASS:
                tell_blind_spots(search.runner.own, parts, result)
            search.plans.has_failed |= result.status == Status.FAIL
            yield result
        yield from bounds
        for part in [part for part in self.parts if part not in parts]:
            told = f"the spec has nothing to vary in {part}"
            told = self.nothing_to_do if name == lineup.baseline else told
            yield Result(name, self.name, part).mark(Status.SKIPPED, told)

    def subjects(self, lineup: Lineup) -> Sequence[str]:
        return lineup.names[1:] if len(lineup.scenario.variants) > 1 else lineup.names

    def unsafe_in(self, lineup: Lineup) -> dict[str, str]:
        names = self.subjects(lineup) if BOUNDS in (self.parts or PARTS) else ()
        names = [name for name in names if name != lineup.baseline or self.parts]
        return {name: COULD_CRASH for name in names if writes_out_of_bounds(lineup, name)}

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in self.subjects(lineup):
            yield from self.results_of(lineup, name)

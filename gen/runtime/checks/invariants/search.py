"""Trying a property's instances on one variant, and shrinking the first that fails."""

import contextlib
import itertools
import time
from dataclasses import dataclass, replace

import torch

from ...core.errors import FAILURES, Refusal, explain
from ...core.lineup import Lineup
from ...core.results import Coverage, Result, Status
from ...extras.axes import Axis
from ...judge.verdict import Verdict, judge_plainly
from ...values.trees import Leaves
from ..equivalence.comparison import Comparison, make_rule
from ..equivalence.observation import Observation
from ..equivalence.options import Tolerances
from ..equivalence.reference import Reference
from ..equivalence.second_looks import constant_names, only_while_constant, shaken
from ..equivalence.sides import Sides
from .along import Along
from .instances import Forms, Instance, is_large, spell_instance

MOST_SHRINKS = 80
SHAKEN_INSTANCES = 4
COMPILED_INSTANCES = 6  # Of which each may compile several times.
RANDOM_WORK = (
    "the work draws random numbers, which another shape places otherwise; try `mode: eval`"
)


@dataclass
class OneVariant(Sides):
    title: str = ""

    @property
    def against(self) -> str:
        return self.title


def is_finite_throughout(values: Leaves) -> bool:
    return all(bool(t.isfinite().all()) for t in values.values() if t.is_floating_point())


@dataclass
class Tried:
    instance: Instance
    verdict: Verdict
    position: int = 0
    has_raised: bool = False


@dataclass
class InstanceSearch:
    along: Along
    options: Tolerances
    end: float
    unshrunk: Instance | None = None  # The first that failed.

    def is_late(self) -> bool:
        """Ranks search in step, and so must stop together."""
        share = self.along.lineup.side(self.along.name).share
        return any(share.among(time.monotonic() > self.end))

    def observed(self, forms: Forms, reference: Reference) -> Observation:
        """The plain form's. Pieces get a variant of their own, which may keep a cache."""
        lineup, name, plain = self.along.lineup, self.along.name, forms.plain
        if not plain.step:
            return plain.observe(lineup.prepared(name), plain.calls[0], lineup.case)
        stepper = lineup.case.outcomes.get("stepper", lambda: lineup.prepare(name))
        try:
            return plain.observe(stepper, plain.calls[0], lineup.case)
        finally:
            if any(stepper.share.among(stepper.initial.changed())):
                del lineup.case.outcomes.known["stepper"]

    def worst_position(self, found: Verdict, expected: Leaves, actual: Leaves) -> int:
        path, dims = found.metrics.get("path", ""), self.along.axes.dims
        own = next((own for name, own in dims.items() if path.startswith(f"{name}[")), ())
        if not own or expected[path].shape != actual[path].shape:
            return 0
        errors = (expected[path].double() - actual[path].double()).abs().nan_to_num(torch.inf)
        return int(torch.unravel_index(errors.argmax(), errors.shape)[own[0]])

    def attempt(self, instance: Instance, is_quick: bool = False) -> Tried:
        """It is skipped where the variant does not take such inputs at all."""
        along, forms = self.along, None
        sides = OneVariant(along.lineup, along.name, along.name, along.against)
        try:
            forms = along.forms_in_mode(instance)
            reference = Reference(along.lineup, along.name, forms.arranged, forms.arranged.calls[0])
            first = reference.observed()
        except FAILURES as error:
            if type(error) is Refusal:
                raise
            return Tried(instance, Verdict(Status.SKIPPED, explain(error)))
        try:
            seen = self.observed(forms, reference)
        except FAILURES as error:
            status = Status.FAIL if forms.plain.step else Status.SKIPPED
            return Tried(
                instance, Verdict(status, explain(error)), has_raised=bool(forms.plain.step)
            )
        expected, actual = first.values["output"], seen.values["output"]
        found = judge_plainly(expected, actual, make_rule(sides, "output", self.options))
        if found.status != Status.PASS and forms.harsh and not is_finite_throughout(expected):
            if not is_finite_throughout(along.output_on(forms.harsh)):
                return Tried(instance, Verdict(Status.SKIPPED, "it is not finite on harsh values"))
        if found.status == Status.FAIL and first.random_state and not forms.has_one_shape:
            found = Verdict(Status.INCONCLUSIVE, RANDOM_WORK)
        elif found.status == Status.FAIL and not is_quick:
            found = Comparison(sides, reference, "output", self.options).verdict(seen) or found
        found.covered = Coverage(list(along.axes.dims), trials=1)
        return Tried(instance, found, self.worst_position(found, expected, actual))

    def shrunk(self, first: Tried) -> Tried:
        """By the quick test alone, as the whole judge takes many runs. That confirms the last."""
        best, tries = first, itertools.count()
        least = first.verdict.metrics.get("max_error", 0) / 30

        def still_fails(one: Tried) -> bool:
            is_as_bad = one.verdict.metrics.get("max_error", least) >= least
            return (
                one.verdict.status == Status.FAIL
                and is_as_bad
                and one.has_raised == first.has_raised
            )

        def is_in_time(_: object) -> bool:
            return next(tries) < MOST_SHRINKS and not self.is_late()

        while True:
            simpler = itertools.takewhile(is_in_time, self.along.simpler(best.instance))
            if not (
                found := next(
                    filter(still_fails, (self.attempt(one, True) for one in simpler)), None
                )
            ):
                break
            best = found
        best = first if best is first else self.attempt(best.instance)
        return best if best.verdict.status == Status.FAIL else first

    def report(self, result: Result, found: Tried) -> None:
        along, instance = self.along, found.instance
        words = (
            f"pieces of {instance['pieces']} raise"
            if found.has_raised
            else along.words(instance, found.position)
        )
        words += ", with gradients on" if "grad" in instance else ""
        result.summary = f"{words}, at {along.axis.name}={instance['size']}"
        result.metrics = {
            **result.metrics,
            **found.verdict.metrics,
            "instance": spell_instance(instance),
        }
        result.mark(Status.FAIL, f"{result.summary}: {found.verdict.reason}")

    def doubt_constants(self, instances: list[Instance], result: Result) -> None:
        """A gate that starts at zero hides whatever leaks through it."""
        along, case = self.along, self.along.lineup.case
        if not (names := constant_names(Sides(along.lineup, along.name, along.name), True)):
            return
        lineup = Lineup(case.redrawn(shaken(case.draw(), {})), is_eager=True)
        axis = Axis(along.axis.name, lineup.case.draw(), along.axis.followers)
        other = replace(self, along=replace(along, lineup=lineup, axis=axis))
        with contextlib.suppress(*FAILURES):
            for instance in instances:
                if (found := other.attempt(instance)).verdict.status == Status.FAIL:
                    told = only_while_constant(names, other.along.words(instance, found.position))
                    result.mark(Status.INCONCLUSIVE, told.replace("it agrees", "it holds"))
                    break
        lineup.case.outcomes.known.clear()

    def run(self, result: Result, trials: int | None) -> None:
        along, (own, others) = self.along, self.along.instances()
        if along.lineup.prepared(along.name).backend.name != "eager":
            own, others = own[:: -(-len(own) // COMPILED_INSTANCES)], itertools.islice(others, 0)
        elif is_large(along.lineup.prepared(along.name)):
            others = itertools.islice((one for one in others if one["size"] > along.size + 1), 2)
        tried, is_cut = list[Tried](), False
        for instance in itertools.islice(itertools.chain(own, others), trials):
            if is_cut := self.is_late():
                break
            tried.append(found := self.attempt(instance))
            result.metrics = {"trials": len(tried), "set_aside": 0}
            if found.has_raised and len(tried) == 1:
                raise Refusal(found.verdict.reason)
            if found.verdict.status == Status.FAIL:
                self.unshrunk = instance
                return self.report(result, self.shrunk(found))
        self.conclude(result, tried, is_cut and len(tried) < max(len(own), trials or 0))
        result.summary += ", cut short by the budget" if is_cut else ""
        if result.status == Status.PASS:
            # Some at its own size, one with gradients on, and all at the largest size.
            passed = [one.instance for one in tried if one.verdict.status == Status.PASS]
            largest = max(one["size"] for one in passed)
            again = [*own[:: max(1, len(own) // SHAKEN_INSTANCES)], own[-1]]
            again += [one for one in passed if one["size"] == largest > along.size]
            self.doubt_constants(again, result)

    def conclude(self, result: Result, tried: list[Tried], is_unfinished: bool) -> None:
        verdicts = [one.verdict for one in tried]
        passed = [found for found in verdicts if found.status == Status.PASS]
        aside = len(tried) - len(passed)
        result.metrics = {"trials": len(tried), "set_aside": aside}
        result.summary = f"{len(tried)} tried, {aside} set aside"
        result.covered = Coverage.joined([found.covered for found in passed], len(passed))
        # Where zeros would have passed, that instance alone says nothing.
        doubts = [
            v
            for v in verdicts
            if v.status == Status.INCONCLUSIVE and (v.wrong or v.reason == RANDOM_WORK)
        ]
        if is_unfinished:
            result.mark(Status.INCONCLUSIVE, f"the budget ended after {len(tried)} instances")
        elif doubts or not passed:
            cause = (doubts or verdicts)[0].reason
            result.mark(
                Status.INCONCLUSIVE, f"{len(passed)} of {len(tried)} instances counted: {cause}"
            )
        else:
            resolution = max(found.metrics["resolution"] for found in passed)
            result.metrics = {**result.metrics, "resolution": resolution}
            if left := [path for path in self.along.own_output if path not in self.along.axes.dims]:
                result.details = [
                    f"not looked at, as it has no {self.along.axis.name}: {', '.join(left[:4])}"
                ]

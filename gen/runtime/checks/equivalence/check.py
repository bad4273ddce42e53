"""The equivalence check."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ...core.account import AGREEMENT, first_few
from ...core.declaration import Defect
from ...core.draw import Draw, is_same_tree
from ...core.errors import FAILURES, Refusal, Skip, explain
from ...core.lineup import Lineup
from ...core.results import Coverage, Result, Role, Status
from ...core.scope import evaluate
from ...core.side import remade
from ...judge.verdict import Verdict, is_far_from
from ...script.report import counted
from ...values.trees import branches
from .comparison import Comparison
from .coverage import joined_coverage, leaves_items, usual_trials
from .lost_digits import blame_precision
from .observation import Observation
from .options import Tolerances
from .reference import Reference, Trial
from .second_looks import is_built_from_inputs, only_while_constant, rebuilt, with_shaken_constants
from .sides import Sides

Verdicts = dict[str, Verdict]  # By part.
GRAVITY = [Status.PASS, Status.SKIPPED, Status.INCONCLUSIVE, Status.ERROR, Status.FAIL]


def gravity(verdict: Verdict) -> tuple[int, float]:
    """Of failures the first counts, so that "in trial 2" means that trial 1 passed."""
    error = verdict.metrics.get("max_error", 0) if verdict.status == Status.PASS else 0
    return GRAVITY.index(verdict.status), error


def graver(first: Verdict | None, second: Verdict) -> Verdict:
    found = max(first or second, second, key=gravity)
    if first and found.status == Status.PASS:
        both = (one.metrics for one in (first, second))
        if known := [metrics["resolution"] for metrics in both if "resolution" in metrics]:
            found.metrics["resolution"] = max(known)
    return found


def numbers_of_trials(sides: Sides, count: int) -> Iterator[int]:
    """And more, until autotuning has picked each config."""
    for number in itertools.count():
        uses = map(sides.lineup.kernels_of, (sides.first, sides.second))
        if number >= count and all(number >= use.configs for use in uses):
            return
        yield number


def needs_priming(sides: Sides) -> bool:
    """A plain object's attributes are put back, and a cache among them with them."""
    with contextlib.suppress(*FAILURES):
        models = [side.weights.model for side in (sides.variant, sides.baseline)]
        plain = [model for model in models if not isinstance(model, torch.nn.Module)]
        return any(isinstance(model, (list, dict)) or branches(model) for model in plain)
    return False


def forgets_earlier_calls(lineup: Lineup, name: str, trial: Trial) -> bool:
    """Whether the variant gives on these inputs what one that was never called gives."""
    case, draw = lineup.case, lineup.case.draw(trial.number)
    fresh = replace(trial, is_primed=False).observe(lineup.prepare(name), draw, case)
    used = trial.observe(lineup.prepared(name), draw, case, fresh)
    return not is_far_from(fresh.values["output"], used.values["output"])


@dataclass
class Equivalence(Tolerances):
    name, role = "equivalence", Role.PROOF
    covers = (
        Defect.VALUE,
        Defect.GRADIENT,
        Defect.BUFFER,
        Defect.OVERWRITTEN_INPUT,
        Defect.CACHED_RESULT,
    )
    asserts_itself = needs_same_weights = crosses = True
    gradients: bool | None = None
    trials: int | None = None

    def named_parts(self) -> Sequence[str]:
        return ["gradients"] if self.gradients and not callable(self.gradients) else []

    def request(self, lineup: Lineup) -> str:
        """Of lossy rivals it sees too little, so another check must vouch for one."""
        rivals = lineup.names[1:]
        return AGREEMENT if rivals and all(map(lineup.is_lossy, rivals)) else self.name

    def wants_gradients(self, sides: Sides) -> bool:
        if self.gradients is None:
            return any(check.needs_backward() for check in sides.lineup.scenario.checks)
        try:
            return bool(evaluate(self.gradients, sides.lineup.case.scope(sides.first)))
        except FAILURES:  # It raises again where that can be reported.
            return bool(self.gradients)

    def trial_for(self, sides: Sides, backward: bool) -> Trial:
        return Trial(0, backward)

    def judge_parts(self, sides: Sides, reference: Reference, seen: Observation) -> Verdicts:
        try:
            reference.observed()
        except FAILURES as error:
            status = Status.SKIPPED if isinstance(error, Skip) else Status.INCONCLUSIVE
            part = "gradients" if reference.trial.with_backward else "output"
            if sides.lineup.side(sides.first).stand_in:
                told = f"{sides.against} gave no {part}: {explain(error).splitlines()[0]}"
                return {part: Verdict(Status.INCONCLUSIVE, told)}
            return {part: Verdict(status, f"the baseline, {sides.first}, gave no {part}")}
        options = sides.lineup.options(self, sides.second)
        found: Verdicts = {}
        for part in seen.values:
            comparison = Comparison(sides, reference, part, options)
            if verdict := comparison.verdict(seen):
                found[part] = blame_precision(comparison, verdict)
        return found

    def compare(self, sides: Sides, trial: Trial) -> Verdicts:
        sides.variant.announce()
        with Reference.of(sides.lineup, sides.first, trial) as reference:
            return self.judge_parts(sides, reference, sides.observe_second(reference))

    def compare_and_assert(self, sides: Sides, trial: Trial) -> Verdicts:
        with Reference.of(sides.lineup, sides.first, trial) as reference:
            verdicts, draw = self.compare(sides, trial), reference.draw
        asserts = sides.lineup.options(self, sides.second).asserts
        if asserts and trial.number:
            # Others speak of the set-up, such as the first draw or what a compiler saw.
            made = {"output", "max_error", "float64_error", "resolution"}
            made |= set(draw.inputs if "inputs" in verdicts else ())
            asserts = asserts.about(made | {"model"} if "state" in verdicts else made)
        for part, found in verdicts.items():
            result = Result(sides.second, self.name, part, found.status, found.reason)
            result.metrics, result.covered = dict(found.metrics), found.covered
            if asserts and "resolution" in sides.lineup.scope(sides.second):
                result.metrics.pop("resolution", None)  # The spec's own name, as of an image.
            sides.lineup.demand(asserts, result, draw)
            found.status, found.reason = result.status, result.reason
        return verdicts

    def stale_result(self, sides: Sides) -> Verdict | None:
        """For inputs that are the same in every trial. Disturbed ones may lie outside of what the
        variant is meant for, so they fail it only if it gives the very same result on them."""
        lineup, trial = sides.lineup, self.trial_for(sides, False)
        trial.is_primed = needs_priming(sides)
        with contextlib.suppress(*FAILURES):
            usual = sides.observe_second(Reference(lineup, sides.first, trial))
            reference = Reference(lineup, sides.first, replace(trial, is_unseen=True))
            seen = sides.observe_second(reference)
            if sides.wants_all or is_same_tree(usual.values["output"], seen.values["output"]):
                found = self.judge_parts(sides, reference, seen)["output"]
                if found.status == Status.FAIL:
                    return found.mark(
                        Status.FAIL, f"on other inputs it gives the same result; {found.reason}"
                    )
        return None

    def failures_of_a_second_call(self, sides: Sides, first: Verdicts) -> Verdicts:
        """From the state that a first call left, as an average has a branch for its first value."""
        if sides.lineup.scenario.trains or any(v.status != Status.PASS for v in first.values()):
            return {}
        with contextlib.suppress(*FAILURES):  # The work may be meant for one call.
            verdicts = self.compare(sides, Trial(1, is_primed=True))
            return {
                part: found.mark(Status.FAIL, f"after a call on the first inputs, {found.reason}")
                for part, found in verdicts.items()
                if found.status == Status.FAIL
            }
        return {}

    def has_fixed_inputs(self, sides: Sides) -> bool:
        if (
            sides.first == sides.second
            or sides.lineup.scenario.trains
            or is_built_from_inputs(sides)
        ):
            return False
        first = sides.lineup.case.draw().given()
        return bool(first) and is_same_tree(first, sides.lineup.case.draw(1).given())

    def run_trial(self, sides: Sides, trial: Trial) -> Verdicts:
        if not trial.number or not is_built_from_inputs(sides):
            return self.compare_and_assert(sides, trial)
        # A model may hold values of the first inputs by right, but never a result.
        with contextlib.suppress(*FAILURES):
            verdicts = self.compare_and_assert(sides, trial)
            if all(found.status == Status.PASS for found in verdicts.values()):
                return verdicts
            if not sides.lineup.visit(sides.second, forgets_earlier_calls, trial):
                return verdicts
        other = rebuilt(sides, remade(Draw.with_own_model, sides.lineup.case.draw(trial.number)))
        return self.compare_and_assert(other, Trial(0, trial.with_backward))

    def each_trial(self, sides: Sides, backward: bool) -> Iterator[tuple[str, Verdict]]:
        try:
            trials = sides.lineup.options(self, sides.second).trials
            if trials is not None and trials < 1:
                raise Refusal(f"trials must be at least 1, not {trials}")
            for number in numbers_of_trials(sides, trials or usual_trials(sides)):
                trial = Trial(number, backward, number > 0 and needs_priming(sides))
                verdicts = self.run_trial(sides, trial)
                if number == 1 and not backward and self.has_fixed_inputs(sides):
                    if stale := self.stale_result(sides):
                        yield "output", stale
                if number == 1 and "state" in verdicts and not (backward or trial.is_primed):
                    verdicts |= self.failures_of_a_second_call(sides, verdicts)
                for part, verdict in verdicts.items():
                    if number:
                        verdict.metrics["trial"] = number + 1
                    if number and verdict.reason:
                        verdict.reason = f"in trial {number + 1}, {verdict.reason}"
                    yield part, verdict
                if verdicts and all(found.status == Status.FAIL for found in verdicts.values()):
                    return
        except FAILURES as error:
            part = "gradients" if backward else "output"
            yield part, Verdict(Status.of(error), explain(error))

    def doubt_constants(self, sides: Sides, modes: list[bool], worst: Verdicts) -> None:
        if not (shaken := with_shaken_constants(sides)):
            return
        other, names = shaken
        for backward in modes:
            try:
                verdicts = self.compare(other, Trial(0, backward))
            except FAILURES as error:
                verdicts = {"output": Verdict(Status.of(error), explain(error))}
            for part, found in verdicts.items():
                if found.status.is_failure and part in worst and worst[part].status == Status.PASS:
                    doubt = only_while_constant(names, found.reason)
                    worst[part].mark(Status.INCONCLUSIVE, doubt).metrics["shaken"] = names
        other.lineup.case.outcomes.known.clear()

    def gravest(self, sides: Sides) -> Verdicts:
        worst: Verdicts = {}
        each: dict[str, dict[bool, list[Coverage]]] = {}
        # Outputs are compared in each grad mode that is timed, as they can differ by it.
        modes = [False, True] if self.wants_gradients(sides) else [False]
        for backward in modes:
            for part, verdict in self.each_trial(sides, backward):
                worst[part] = graver(worst.get(part), verdict)
                each.setdefault(part, {}).setdefault(backward, []).append(verdict.covered)
        for part, verdict in worst.items():
            verdict.covered = joined_coverage(part, list(each[part].values()), sides)
            verdict.covered.leaves_items = not self.trials and leaves_items(sides, verdict.covered)
        if any(found.status == Status.PASS for found in worst.values()):
            self.doubt_constants(sides, modes, worst)
        doubt = Verdict(Status.INCONCLUSIVE, "neither side returned or changed anything")
        return worst or {"output": doubt}

    def to_result(self, lineup: Lineup, name: str, part: str, found: Verdict) -> Result:
        def fill(result: Result) -> None:
            result.status, result.reason = found.status, found.reason
            result.metrics, shown = found.metrics, []
            if found.is_discrete:
                shown.append("other integers")  # Ids and indices have no distance.
            elif "max_error" in found.metrics:
                shown.append(f"max error {found.metrics['max_error']:.3g}")
            if "float64_error" in found.metrics:
                shown.append(f"{found.metrics['float64_error']:.2g} off float64")
            if found.metrics.get("resolution"):
                at_least = "" if found.is_resolved else ">="
                shown.append(f"resolution {at_least}{found.metrics['resolution']:.1g}")
            if found.covered.items and found.status == Status.PASS:
                shown.append(f"on {counted(found.covered.items, 'item')}")
                if found.covered.leaves_items:
                    result.details = ["the data has more items; `trials` sets how many to compare"]
            if "launches" in found.metrics:
                use = lineup.kernels_of(name)
                shown.append(f"kernel launches {sum(use.launches.values())}")
                shown += [f"{use.configs} configs"] if use.configs > 1 else []
                result.details += [f"never ran: {first_few(list(use.idle))}"] if use.idle else []
            result.summary = ", ".join(shown)

        if found.status in (Status.ERROR, Status.SKIPPED) or not found.metrics:
            result = Result(name, self.name, part).mark(found.status, found.reason or "")
        else:
            result = lineup.attempt(name, self, part, fill)
        result.settings.pop("grad", None)
        result.covered = found.covered
        return result

    def on_lossy(self, sides: Sides) -> Verdicts:
        """It may lose precision, but it must change the inputs and state that the baseline does."""
        found: Verdicts = {}
        with contextlib.suppress(*FAILURES):
            trials = sides.lineup.options(self, sides.second).trials
            for number in range(trials or usual_trials(sides)):
                for part, verdict in self.compare(sides, Trial(number)).items():
                    if verdict.reason and number:
                        verdict.reason = f"in trial {number + 1}, {verdict.reason}"
                    found[part] = graver(found.get(part), verdict)
        checks = sides.lineup.session.chosen(sides.lineup.scenario.checks)
        found = {part: found[part] for part in ("inputs", "state") if part in found}
        if self.wants_gradients(sides):
            told = "it is lossy, and no check judges such a variant's gradients"
            found["gradients"] = Verdict(Status.INCONCLUSIVE, told)
            found["gradients"].covered.phases = ["backward"]
        if not any(Defect.LOSSY_VALUE in check.covers for check in checks):
            told = "it is lossy, and no check here judges such a variant; assert on its `quality`"
            found["output"] = Verdict(Status.SKIPPED, told)
        return found

    def run(self, lineup: Lineup) -> Iterator[Result]:
        def recheck(name: str) -> str | None:
            if (sides := Sides(lineup, first, name)).is_lossy:
                return None
            verdicts = self.compare(sides, Trial()).values()
            return next((v.reason for v in verdicts if v.status == Status.FAIL), None)

        variants, first = lineup.scenario.variants, lineup.baseline
        asserts = variants[first].checks.get(self.name, {}).get("asserts", self.asserts)
        has_rival = set(lineup.names[1:]) & set(lineup.scenario.exact_names())
        shows_first = not has_rival or (asserts and "asserts" not in lineup.side(first).void)
        is_last = lineup.session.chosen(lineup.scenario.checks)[-1:] == [self]
        lineup.rechecks.append(recheck)
        for name in lineup.names:
            sides = Sides(lineup, first, name)
            verdicts = (self.on_lossy if sides.is_lossy else self.gravest)(sides)
            for result in [self.to_result(lineup, name, *item) for item in verdicts.items()]:
                if shows_first or name != first or result.status == Status.ERROR:
                    yield result
            if is_last and name != first:
                lineup.forget(name)

"""The equivalence check."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ...core.errors import FAILURES, Refusal, Skip, explain
from ...core.lineup import Contest, Lineup
from ...core.results import Result, Status
from ...core.scenario import Check
from ...core.scope import evaluate, wanted
from ...values.trees import branches
from .comparison import Verdict
from .judge import Judge
from .reference import Reference, Trial
from .sides import Sides

Verdicts = dict[str, Verdict]  # By part.
GRAVITY = [Status.PASS, Status.SKIPPED, Status.INCONCLUSIVE, Status.ERROR, Status.FAIL]


def gravity(verdict: Verdict) -> tuple[int, float]:
    """Of failures the first counts, so that "in trial 2" means that trial 1 passed."""
    error = verdict.metrics.get("max_error", 0) if verdict.status == Status.PASS else 0
    return GRAVITY.index(verdict.status), error


def usual_trials(lineup: Lineup) -> int:
    """Second inputs expose a cached result, unless a model was built from the first."""
    taken = set(wanted(lineup.scenario.model)) if lineup.scenario.model else set()
    for name in lineup.names:
        with contextlib.suppress(*FAILURES):
            variant = lineup.session.variant(name)
            for preparation in filter(None, (variant.model, variant.weights)):
                taken |= preparation.needs()
    return 1 if lineup.scenario.trains or taken & lineup.case.draw().inputs.keys() else 2


def needs_priming(sides: Sides) -> bool:
    """A plain object's attributes are put back, and a cache among them with them."""
    with contextlib.suppress(*FAILURES):
        models = [side.weights.model for side in (sides.variant, sides.baseline)]
        plain = [model for model in models if not isinstance(model, torch.nn.Module)]
        return any(isinstance(model, (list, dict)) or branches(model) for model in plain)
    return False


@dataclass
class Equivalence(Check):
    name = "equivalence"
    rtol: float | None = None
    atol: float | None = None
    strides: bool = False
    equal_nan: bool = False
    gradients: bool | None = None
    trials: int | None = None

    def wants_gradients(self, sides: Sides) -> bool:
        if self.gradients is None:
            return any(check.needs_backward() for check in sides.lineup.scenario.checks)
        try:
            return bool(evaluate(self.gradients, sides.lineup.case.scope(sides.first)))
        except FAILURES:  # It raises again where that can be reported.
            return bool(self.gradients)

    def compare(self, sides: Sides, trial: Trial) -> Verdicts:
        reference = Reference(sides.lineup, sides.first, trial)
        options = sides.lineup.options(self, sides.variant.name)
        seen = sides.observe_second(reference)
        try:
            reference.observed()
        except FAILURES as error:
            status = Status.SKIPPED if isinstance(error, Skip) else Status.INCONCLUSIVE
            part = "gradients" if trial.with_backward else "output"
            title = sides.against if sides.is_mutual else f"the baseline, {sides.first},"
            return {part: Verdict(status, f"{title} gave no {part}")}
        found = {k: Judge(sides, reference, k, options).verdict(seen) for k in seen.values}
        return {part: verdict for part, verdict in found.items() if verdict}

    def each_trial(self, sides: Sides, backward: bool) -> Iterator[tuple[str, Verdict]]:
        try:
            trials = sides.lineup.options(self, sides.variant.name).trials
            if trials is not None and trials < 1:
                raise Refusal(f"trials must be at least 1, not {trials}")
            for number in range(trials or usual_trials(sides.lineup)):
                trial = Trial(number, backward, number > 0 and needs_priming(sides))
                for part, verdict in self.compare(sides, trial).items():
                    if number:
                        verdict.metrics["trial"] = number + 1
                    if number and verdict.reason:
                        verdict.reason = f"in trial {number + 1}, {verdict.reason}"
                    yield part, verdict
        except FAILURES as error:
            part = "gradients" if backward else "output"
            yield part, Verdict(Status.of(error), explain(error))

    def gravest(self, sides: Sides) -> Verdicts:
        worst: Verdicts = {}
        # Outputs are compared in each grad mode that is timed, as they can differ by it.
        for backward in [False, True] if self.wants_gradients(sides) else [False]:
            for part, verdict in self.each_trial(sides, backward):
                worst[part] = max(worst.get(part, verdict), verdict, key=gravity)
        doubt = Verdict(Status.INCONCLUSIVE, "neither side returned or changed anything")
        return worst or {"output": doubt}

    def to_result(self, contest: Contest, name: str, part: str, found: Verdict) -> Result:
        def fill(result: Result) -> None:
            result.status, result.reason = found.status, found.reason
            result.metrics, shown = found.metrics, []
            if "max_error" in found.metrics:
                shown.append(f"max error {found.metrics['max_error']:.3g}")
            if "float64_error" in found.metrics:
                shown.append(f"{found.metrics['float64_error']:.2g} off float64")
            result.summary = ", ".join(shown)

        if found.status in (Status.ERROR, Status.SKIPPED):
            return contest.result(name, self.name, part).mark(found.status, found.reason or "")
        result = contest.attempt(name, self, part, fill)
        result.settings.pop("grad", None)
        return result

    def judge(
        self, contest: Contest, sides_of: Callable[[str], Sides], shows_first: bool
    ) -> Iterator[Result]:
        def recheck(name: str) -> str | None:
            verdicts = self.compare(sides_of(name), Trial()).values()
            return next((v.reason for v in verdicts if v.status == Status.FAIL), None)

        contest.agreement.recheck = recheck
        for name in contest.names:
            verdicts = self.gravest(sides_of(name)).items()
            results = [self.to_result(contest, name, *item) for item in verdicts]
            contest.agreement.statuses[name] = {r.part: r.status for r in results}
            is_shown = shows_first or name != contest.names[0]
            yield from (r for r in results if is_shown or r.status == Status.ERROR)

    def run(self, lineup: Lineup) -> Iterator[Result]:
        variants, first = lineup.scenario.variants, lineup.baseline
        asserts = variants[first].checks.get(self.name, {}).get("asserts", self.asserts)
        shows_first = len(variants) == 1 or bool(asserts)
        return self.judge(lineup, lambda name: Sides(lineup, first, name), shows_first)

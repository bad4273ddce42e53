"""Holding one part of a variant's observation against the baseline's."""

import contextlib
from dataclasses import dataclass, field, replace

import torch

from ...core.errors import FAILURES, own_work
from ...core.results import Coverage, Status
from ...judge.elements import distance
from ...judge.evidence import ROUNDING, Evidence, Rule
from ...judge.learning import problem_in_progress
from ...judge.verdict import Verdict, compare_structure, is_far_from, judge_plainly, verdict_from
from ...values.kinds import identical
from ...values.trees import Leaves
from .form import form_verdict
from .observation import Observation
from .options import Tolerances
from .pairing import Pairing, pair_values
from .precision import at_precision_of, settings_rounding
from .referee import MOST_RUNS, Referee
from .reference import Reference
from .sides import Sides


def make_rule(sides: Sides, part: str, options: Tolerances) -> Rule:
    first, second = sides.baseline.settings, sides.variant.settings
    rounding = max(settings_rounding(sides.lineup, s) for s in (sides.baseline, sides.variant))
    is_set = first.dtypes() or second.dtypes() or rounding > ROUNDING[torch.float32]
    return Rule(
        rtol=options.rtol,
        atol=options.atol,
        equal_nan=bool(options.equal_nan),
        rounding=rounding if is_set else 0,
        asked_dtypes=frozenset(first.dtypes() ^ second.dtypes()),
        bitwise=bool(options.bitwise),
        is_mutual=sides.is_mutual,
        has_kinks=part == "gradients" or sides.baseline.trains,
        against=sides.against,
    )


@dataclass
class Comparison:
    sides: Sides
    reference: Reference
    part: str
    options: Tolerances
    usual_sizes: dict[str, float] = field(default_factory=dict)  # See Evidence.

    def __post_init__(self) -> None:
        self.rule = make_rule(self.sides, self.part, self.options)
        asks = bool(self.options.asserts and "resolution" in self.options.asserts.needs())
        self.referee = Referee(self.sides, self.reference, self.rule, self.part, asks)

    @property
    def is_of_updates(self) -> bool:
        return self.part == "state" and self.sides.baseline.trains

    def view(self, seen: Observation) -> Leaves:
        return self.referee.view(seen)

    def wants_float64_error(self) -> bool:
        sides, asserts = self.sides, self.options.asserts
        roundings = {settings_rounding(sides.lineup, s) for s in (sides.baseline, sides.variant)}
        return len(roundings) > 1 or bool(asserts and "float64_error" in asserts.needs())

    def unsteadiness(self, expected: Leaves) -> str | None:
        """How the baseline differs from itself by more than rounding, as atomic adds do not."""
        again = self.view(self.reference.observed(again=True))
        again = {k: v for k, v in again.items() if k in expected and not identical(v, expected[k])}
        expected = {k: expected[k] for k in again}
        if (found := judge_plainly(expected, again, self.rule)).status != Status.FAIL:
            return None
        if self.rule.is_given or self.rule.bitwise:
            return found.reason
        try:  # What is rounding all but vanishes in float64.
            wide = self.reference.in_float64(self.sides.variant)
            one, other = (self.view(self.reference.observed(wide, way)) for way in (False, True))
            gaps = (
                distance(one[k], other[k]) / distance(expected[k], again[k]) for k in found.wrong
            )
            return None if max(gaps) < ROUNDING[torch.float16] else found.reason
        except FAILURES:
            return found.reason if is_far_from(expected, again) else None

    def why_draws_differ(self, path: str, pair: Pairing) -> str | None:
        """What, other than a fault, explains a mismatch in work that draws random numbers."""
        baseline, variant = self.sides.baseline, self.sides.variant
        if baseline.device.type != variant.device.type:
            return "the device"
        if baseline.backend.is_foreign or variant.backend.is_foreign:
            return "the backend"
        first, second = vars(baseline.settings), vars(variant.settings)
        names = ["memory_format", "dtype", "autocast", "half"]
        if not (names := [k for k in names if first[k] != second[k]]):
            return None
        # The baseline under these settings shows how much they alone can change.
        with contextlib.suppress(*FAILURES):
            settings = at_precision_of(variant, self.reference.settings)
            settings = replace(settings, memory_format=variant.settings.memory_format)
            twin, expected = self.view(self.reference.observed(settings)), pair.expected
            if distance(pair.actual[path], expected[path]) > 2 * distance(
                twin[path], expected[path]
            ):
                return None
        return names[0]

    def doubt_in_failure(self, found: Verdict, pair: Pairing, seen: Observation) -> str | None:
        random = "the work draws random numbers, which differ with"
        lineup, drawn = self.sides.lineup, self.reference.observed().random_state
        first, second = map(lineup.side, (self.sides.first, self.sides.second))
        if drawn and seen.random_state and not (first.is_here and second.is_here):
            if drawn != seen.random_state or second.draws_otherwise:
                return f"{random} {second.chance}; {found.reason}"
        may_draw = seen.random_state or self.sides.variant.backend.is_foreign
        if may_draw and drawn:
            if cause := self.why_draws_differ(found.metrics["path"], pair):
                return f"{random} {cause}; {found.reason}"
        return None

    def doubt_in_pass(self, pair: Pairing) -> str | None:
        changes = f"{self.rule.against} changes"
        if pair.unmatched:
            return f"{changes} {min(pair.unmatched)}, which has no match here"
        if pair.stale and not self.sides.baseline.trains:  # There, changes are compared.
            return f"{changes} {min(pair.stale)}, by too little to judge, and this does not"
        return None

    def compare_layout(self, first: Observation, seen: Observation) -> tuple[str, str] | None:
        """The first output that lies otherwise in memory, and how."""
        for path in first.values["output"] | first.shares if self.part == "output" else ():
            got, want = seen.strides.get(path), first.strides.get(path)
            if self.options.strides and got != want:
                return path, f"strides {got} for {self.rule.against}'s {want}"
            ours, theirs = (
                ", ".join(side.shares.get(path, ())) or "nothing" for side in (seen, first)
            )
            if self.options.aliases and ours != theirs:
                return (
                    path,
                    f"it shares memory with {ours}, and {self.rule.against}'s with {theirs}",
                )
        return None

    def compare(self, pair: Pairing) -> Verdict:
        lone = pair.expected.keys() ^ pair.actual.keys()
        if lone and self.part != "gradients":
            return compare_structure(pair.expected, pair.actual, self.rule)
        full = pair.with_zeros() if lone else pair
        evidence = {
            path: Evidence(leaf, full.actual[path], usual_size=self.usual_sizes.get(path))
            for path, leaf in full.expected.items()
        }
        found = verdict_from(
            full.expected, self.referee.findings(evidence, self.wants_float64_error())
        )
        found.is_resolved = self.referee.wants_resolution or self.rule.is_given
        if found.status == Status.FAIL and (wrong := lone & set(found.wrong)):
            expected, actual = (
                {k: side[k] for k in side if k in wrong} for side in (pair.expected, pair.actual)
            )
            return compare_structure(expected, actual, self.rule)
        pair.expected, pair.actual = full.expected, full.actual
        is_open = found.status != Status.FAIL and not (self.rule.is_given or self.rule.bitwise)
        if is_open and (told := self.problem_in_learning(pair)):
            found.wrong, found.in_values, found.lost = ["loss"], True, 0
            return found.mark(Status.FAIL, f"loss: it {told}")
        return found

    def problem_in_learning(self, pair: Pairing) -> str | None:
        if not (self.part == "output" and self.sides.baseline.trains and "loss" in pair.expected):
            return None
        losses = pair.expected["loss"], pair.actual["loss"]
        if not (losses[0].dim() and problem_in_progress(*losses, [], self.rule)):
            return None
        evidence = Evidence(*losses)
        for seed in range(1, MOST_RUNS + 1):
            self.referee.add_run({"loss": evidence}, seed)
        return problem_in_progress(*losses, evidence.runs, self.rule)

    @own_work("compare the results")
    def verdict(self, seen: Observation) -> Verdict | None:
        """None if the part is empty on both sides."""
        found = None
        for view in seen.views():
            if (own := self.verdict_on(view)) and own.status == Status.FAIL:
                path = own.metrics.get("path", "")
                expected = self.view(self.reference.observed()).get(path)
                return own.mark(own.status, f"{own.reason}{seen.remark(self.part, path, expected)}")
            found = own if not found or (own and own.status == Status.INCONCLUSIVE) else found
        return found

    def verdict_on(self, seen: Observation) -> Verdict | None:
        first, against = self.reference.observed(), self.rule.against
        if self.sides.is_lossy:
            return form_verdict(self.part, first, seen, self.rule)
        pair = pair_values(self.part, first, seen, self.sides)
        if self.part == "gradients" and not (pair.expected or pair.actual):
            return Verdict(Status.SKIPPED, f"{against} has no gradient to compare")
        if not (pair.expected or pair.actual or pair.unmatched):
            return None
        found, kernels = self.compare(pair), self.sides.lineup.kernels_of(self.sides.second)
        if kernels.launches or kernels.within_reach:
            found.metrics["launches"] = sum(kernels.launches.values())
        if kernels.remark and found.reason:
            found.reason += f"; with {kernels.remark}"
        phase = "backward" if self.part == "gradients" else "forward"
        found.covered = Coverage(list(pair.expected), trials=1, phases=[phase], values=True)
        found.covered.phases += ["step"] if self.is_of_updates else []
        if self.reference.trial.with_backward and self.part in ("inputs", "state"):
            found.metrics["in_backward"] = True
        if skipped := max(seen.skipped_steps, first.skipped_steps):
            found.metrics = {"skipped_steps": skipped}
            return found.mark(Status.INCONCLUSIVE, f"the loss scaler skipped {skipped} step(s)")
        if found.status == Status.FAIL and not found.in_values:
            return found
        if layout := self.compare_layout(first, seen):
            found.metrics["path"] = layout[0]
            return found.mark(Status.FAIL, ": ".join(layout))
        if doubt := self.unsteadiness(pair.expected):
            doubt = f"{against} does not repeat itself: {doubt}"
        elif found.wrong:
            doubt = self.doubt_in_failure(found, pair, seen)
        else:
            doubt = self.doubt_in_pass(pair)
        if found.status == Status.FAIL and (first.random_state or seen.random_state):
            how = "other amounts of" if first.random_state != seen.random_state else "the same"
            found.reason = f"{found.reason}; the two sides draw {how} random numbers"
            if first.random_state == seen.random_state:
                found.reason += ", which another order or shape would place otherwise"
        if doubt:
            found.lost = 0
        return found.mark(Status.INCONCLUSIVE, doubt) if doubt else found

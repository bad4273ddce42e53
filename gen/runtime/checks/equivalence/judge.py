"""Holding a variant's observation against the baseline's."""

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from ...core.errors import FAILURES
from ...core.results import Status
from ...values.trees import Leaves
from .comparison import Verdict, compare_part
from .kinks import jumps_as_much
from .observation import Observation
from .pairing import Pairing, in_names_of, pair_values
from .reference import Reference, at_precision_of, settings_rounding
from .sides import Sides
from .tolerance import ROUNDING, SLACK, Opinion, Rule, rms

if TYPE_CHECKING:
    from .check import Equivalence


def make_rule(sides: Sides, options: "Equivalence") -> Rule:
    first, second = sides.baseline.settings, sides.variant.settings
    roundings = {settings_rounding(side) for side in (sides.baseline, sides.variant)}
    is_set = first.dtypes() or second.dtypes() or first.tf32 or second.tf32
    is_asked = bool(options.asserts and "float64_error" in options.asserts.needs())
    return Rule(
        rtol=options.rtol,
        atol=options.atol,
        equal_nan=bool(options.equal_nan),
        rounding=max(roundings) if is_set else 0,
        asked_dtypes=frozenset(first.dtypes() ^ second.dtypes()),
        always_referee=len(roundings) > 1 or is_asked,
        is_mutual=sides.is_mutual,
        against=sides.against,
    )


@dataclass
class Judge:
    sides: Sides
    reference: Reference
    part: str
    options: "Equivalence"

    @functools.cached_property
    def rule(self) -> Rule:
        return make_rule(self.sides, self.options)

    def view(self, seen: Observation) -> Leaves:
        return in_names_of(self.sides, self.part, seen.values[self.part])

    @functools.cached_property
    def opinions(self) -> list[Leaves] | str:
        found = self.reference.referees(self.sides.variant)
        return found if isinstance(found, str) else [self.view(seen) for seen in found]

    def ask_referee(self, path: str, expected: torch.Tensor) -> Opinion:
        if isinstance(self.opinions, str):
            return self.opinions
        found = [opinion[path] for opinion in self.opinions if path in opinion]
        found = [torch.tensor(v, dtype=torch.double) if type(v) is float else v for v in found]
        if [getattr(value, "shape", None) for value in found] != [expected.shape] * 2:
            return "its result has another form"
        exact, rough = found
        # Equal generator states do not prove equal draws; a far-off result disproves them.
        is_far = rms(exact - expected) > rms(exact) / 2 > rms(expected) / 1000
        if is_far and self.reference.observed().random_state:
            return "it draws other random numbers"
        return exact, rough

    def unsteadiness(self, expected: Leaves) -> str | None:
        """No referee here: noise in the baseline would be in the referee too."""
        again = self.view(self.reference.observed(again=True))
        rounding = max(self.rule.rounding, SLACK * ROUNDING[torch.float32])
        rule = replace(self.rule, rounding=rounding, always_referee=False)
        again = {path: value for path, value in again.items() if path in expected}
        verdict = compare_part(expected, again, rule, lambda path, tensor: "")
        return verdict.reason if verdict.status == Status.FAIL else None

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
            if rms(pair.actual[path] - expected[path]) > 2 * rms(twin[path] - expected[path]):
                return None
        return names[0]

    def is_at_kink(self, wrong: list[str], pair: Pairing) -> bool:
        has_gradients = self.part == "gradients" or self.sides.variant.trains
        if has_gradients and self.rule.rtol is None and self.rule.atol is None:
            with contextlib.suppress(*FAILURES):
                up, down = (self.view(self.reference.observed(nudge=n)) for n in (1, -1))
                expected = {path: pair.expected[path] for path in wrong}
                return jumps_as_much(expected, pair.actual, up, down)
        return False

    def doubt_in_failure(self, found: Verdict, pair: Pairing, seen: Observation) -> str | None:
        random = "the work draws random numbers, which differ with"
        if seen.draws_apart:
            return f"{random} the environment; {found.reason}"
        may_draw = seen.random_state or self.sides.variant.backend.is_foreign
        if may_draw and self.reference.observed().random_state:
            if cause := self.why_draws_differ(found.metrics["path"], pair):
                return f"{random} {cause}; {found.reason}"
        if self.is_at_kink(found.wrong, pair):
            return (
                f"{self.rule.against}'s gradients jump as much on these inputs, as at a"
                f" ReLU's kink; try another --seed; {found.reason}"
            )
        return None

    def doubt_in_pass(self, pair: Pairing) -> str | None:
        changes = f"{self.rule.against} changes"
        if pair.unmatched:
            return f"{changes} {min(pair.unmatched)}, which has no match here"
        if pair.stale and not self.sides.baseline.trains:  # There, changes are compared.
            return f"{changes} {min(pair.stale)}, by too little to judge, and this does not"
        return None

    def verdict(self, seen: Observation) -> Verdict | None:
        """None if the part is empty on both sides."""
        first, against = self.reference.observed(), self.rule.against
        pair = pair_values(self.part, first, seen, self.sides)
        if self.part == "gradients" and not (pair.expected or pair.actual):
            return Verdict(Status.SKIPPED, f"{against} has no gradient to compare")
        if not (pair.expected or pair.actual or pair.unmatched):
            return None
        found = compare_part(pair.expected, pair.actual, self.rule, self.ask_referee)
        if skipped := max(seen.skipped_steps, first.skipped_steps):
            found.metrics = {"skipped_steps": skipped}
            return found.mark(Status.INCONCLUSIVE, f"the loss scaler skipped {skipped} step(s)")
        if found.status == Status.FAIL and not found.in_values:
            return found
        for path in (pair.expected if self.options.strides and self.part == "output" else ()):
            if (got := seen.strides.get(path)) != (want := first.strides.get(path)):
                found.metrics["path"] = path
                return found.mark(Status.FAIL, f"{path}: strides {got} for {against}'s {want}")
        if doubt := self.unsteadiness(pair.expected):
            doubt = f"{against} does not repeat itself: {doubt}"
        elif found.status == Status.FAIL:
            doubt = self.doubt_in_failure(found, pair, seen)
        else:
            doubt = self.doubt_in_pass(pair)
        return found.mark(Status.INCONCLUSIVE, doubt) if doubt else found

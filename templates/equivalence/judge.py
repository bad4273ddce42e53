"""Holding a variant's observation against the baseline's."""

import contextlib
import dataclasses
import functools
from typing import Any

import torch

from ..core.prepared import Prepared
from ..core.scope import FAILURES, Table, wanted
from ..core.settings import dtype_of
from .comparison import Verdict, compare_part
from .kinks import jumps_as_much
from .observation import Observation
from .pairing import in_names_of, pair_values
from .reference import Reference, precision_of, settings_rounding
from .tolerance import ROUNDING, SLACK, Opinion, Rule, rms


def make_rule(baseline: Prepared, variant: Prepared, options: Table) -> Rule:
    sides = baseline, variant
    asked = [
        {dtype_of(s.settings, name) for name in ("dtype", "autocast", "half")}
        for s in sides
    ]
    roundings = {settings_rounding(side) for side in sides}
    is_set = any(asked[0] | asked[1]) or any(s.settings.get("tf32") for s in sides)
    return Rule(
        rtol=options.get("rtol"),
        atol=options.get("atol"),
        equal_nan=bool(options.get("equal_nan")),
        rounding=max(roundings) if is_set else 0,
        asked_dtypes=frozenset(dtype for dtype in asked[0] ^ asked[1] if dtype),
        always_referee=len(roundings) > 1
        or any(
            "float64_error" in wanted(test)
            for test in options.get("assert", {}).values()
        ),
        is_mutual=variant.is_elsewhere,
    )


@dataclasses.dataclass
class Judge:
    reference: Reference
    variant: Prepared
    part: str
    options: Table

    @functools.cached_property
    def rule(self) -> Rule:
        return make_rule(self.reference.baseline, self.variant, self.options)

    def view(self, seen: Observation) -> Table:
        return in_names_of(self.variant, self.part, seen.values[self.part])

    @functools.cached_property
    def opinions(self) -> list[Table] | str:
        found = self.reference.referees(self.variant)
        return found if isinstance(found, str) else [self.view(seen) for seen in found]

    def ask_referee(self, path: str, expected: torch.Tensor) -> Opinion:
        if isinstance(self.opinions, str):
            return self.opinions
        found = [opinion[path] for opinion in self.opinions if path in opinion]
        tensors = [
            (
                torch.as_tensor(value, dtype=torch.double)
                if type(value) is float
                else value
            )
            for value in found
        ]
        if [getattr(tensor, "shape", None) for tensor in tensors] != [
            expected.shape
        ] * 2:
            return "its result has another form"
        exact, rough = tensors
        # Equal generator states do not prove equal draws; a far-off result disproves them.
        is_far = rms(exact - expected) > rms(exact) / 2 > rms(expected) / 1000
        if is_far and self.reference.observed().random_state:
            return "it draws other random numbers"
        return exact, rough

    def unsteadiness(self, expected: Table) -> str | None:
        """No referee here: noise in the baseline would be in the referee too."""
        again = self.view(self.reference.observed(again=True))
        rounding = max(self.rule.rounding, SLACK * ROUNDING[torch.float32])
        rule = dataclasses.replace(self.rule, rounding=rounding, always_referee=False)
        again = {path: value for path, value in again.items() if path in expected}
        verdict = compare_part(expected, again, rule, lambda path, tensor: "")
        return verdict.reason if verdict.status == "fail" else None

    def why_draws_differ(self, path: str, expected: Any, actual: Any) -> str | None:
        """What, other than a fault, explains a mismatch in work that draws random numbers."""
        baseline, variant = self.reference.baseline, self.variant
        if baseline.device.type != variant.device.type:
            return "the device"
        if baseline.backend.is_foreign or variant.backend.is_foreign:
            return "the backend"
        names = [
            k
            for k in ("memory_format", "dtype", "autocast", "half")
            if baseline.settings.get(k) != variant.settings.get(k)
        ]
        if not names:
            return None
        # The baseline under these settings shows how much they alone can change.
        with contextlib.suppress(*FAILURES):
            changes = precision_of(variant) | {
                "memory_format": variant.settings.get("memory_format")
            }
            twin = self.view(self.reference.observed(changes))[path]
            if rms(actual - expected) > 2 * rms(twin - expected):
                return None
        return names[0]

    def is_at_kink(self, expected: Table, actual: Table) -> bool:
        has_gradients = self.part == "gradients" or self.variant.trains
        if has_gradients and self.rule.rtol is None and self.rule.atol is None:
            with contextlib.suppress(*FAILURES):
                up, down = (self.reference.observed(nudge=way) for way in (1, -1))
                return jumps_as_much(expected, actual, self.view(up), self.view(down))
        return False

    def verdict(self, seen: Observation) -> Verdict | None:
        """None if the part is empty on both sides."""
        first, baseline = self.reference.observed(), self.reference.baseline
        pair = pair_values(self.part, first, seen, baseline, self.variant)
        if self.part == "gradients" and not (pair.expected or pair.actual):
            return Verdict("skipped", "the baseline has no gradient to compare")
        if not (pair.expected or pair.actual or pair.unmatched):
            return None
        expected, actual = pair.expected, pair.actual
        verdict = compare_part(expected, actual, self.rule, self.ask_referee)
        failed = verdict.status == "fail"
        if skipped := max(seen.skipped_steps, first.skipped_steps):
            doubt = f"the loss scaler skipped {skipped} step(s)"
            return Verdict("inconclusive", doubt, metrics={"skipped_steps": skipped})
        if failed and not verdict.in_values:
            return verdict
        for path in (
            expected if self.options.get("strides") and self.part == "output" else ()
        ):
            if (got := seen.strides.get(path)) != (want := first.strides.get(path)):
                return Verdict(
                    "fail",
                    f"{path}: strides {got} for the baseline's {want}",
                    metrics=verdict.metrics | {"path": path},
                )
        is_foreign = self.variant.backend.is_foreign
        both_draw = failed and first.random_state and (seen.random_state or is_foreign)
        if unsteady := self.unsteadiness(expected):
            doubt = f"the baseline does not repeat itself: {unsteady}"
        elif failed and seen.draws_apart:
            doubt = f"the work draws random numbers, which differ with the environment; {verdict.reason}"
        elif both_draw and (
            cause := self.why_draws_differ(
                path := verdict.metrics["path"], expected[path], actual[path]
            )
        ):
            doubt = f"the work draws random numbers, which differ with {cause}; {verdict.reason}"
        elif failed and self.is_at_kink(
            {k: expected[k] for k in verdict.wrong}, actual
        ):
            doubt = f"the baseline's gradients jump as much on these inputs, as at a ReLU's kink; try another --seed; {verdict.reason}"
        elif not failed and pair.unmatched:
            doubt = (
                f"the baseline changes {min(pair.unmatched)}, which has no match here"
            )
        elif (
            not failed and pair.stale and not baseline.trains
        ):  # There, changes are compared.
            doubt = f"the baseline changes {min(pair.stale)}, by too little to judge, and this does not"
        else:
            return verdict
        return Verdict("inconclusive", doubt, metrics=verdict.metrics)

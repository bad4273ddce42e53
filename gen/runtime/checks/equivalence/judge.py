"""Holding a variant's observation against the baseline's."""

import contextlib
import functools
import numbers
from dataclasses import dataclass, replace

import torch

from ...core.errors import FAILURES, own_work
from ...core.results import Coverage, Status
from ...core.settings import Settings
from ...values.kinds import identical
from ...values.trees import Leaves
from .comparison import Verdict, compare_part, compare_structure
from .elements import distance
from .form import form_verdict
from .kinks import NUDGE, jumps_as_much
from .observation import Observation
from .options import Tolerances
from .pairing import Pairing, in_names_of, pair_values
from .precision import at_precision_of, settings_rounding
from .reference import Reference
from .sides import Sides
from .tolerance import ROUNDING, SLACK, Rule


def make_rule(sides: Sides, part: str, options: Tolerances) -> Rule:
    first, second = sides.baseline.settings, sides.variant.settings
    roundings = {settings_rounding(sides.lineup, side) for side in (sides.baseline, sides.variant)}
    is_set = first.dtypes() or second.dtypes() or max(roundings) > ROUNDING[torch.float32]
    is_asked = bool(options.asserts and "float64_error" in options.asserts.needs())
    return Rule(
        rtol=options.rtol,
        atol=options.atol,
        equal_nan=bool(options.equal_nan),
        rounding=max(roundings) if is_set else 0,
        asked_dtypes=frozenset(first.dtypes() ^ second.dtypes()),
        always_referee=len(roundings) > 1 or is_asked,
        bitwise=bool(options.bitwise),
        is_mutual=sides.is_across,
        is_gradient=part == "gradients",
        against=sides.against,
    )


@dataclass
class Runs:
    """The referee of one tensor."""

    judge: "Judge"
    path: str
    expected: object

    def pick(self, seen: Observation | str) -> torch.Tensor | str:
        if isinstance(seen, str):
            return seen
        found = self.judge.view(seen).get(self.path)
        if isinstance(found, numbers.Complex):
            found = torch.tensor(
                found, dtype=torch.cdouble if isinstance(found, complex) else torch.double
            )
        if not isinstance(found, torch.Tensor) or found.shape != getattr(
            self.expected, "shape", ()
        ):
            return "its result has another form"
        return found

    def exact(self) -> torch.Tensor | str:
        reference, expected = self.judge.reference, self.expected
        found = self.pick(reference.opinion(reference.in_float64(self.judge.sides.variant)))
        # Equal generator states do not prove equal draws; a far-off result disproves them.
        if (
            reference.observed().random_state
            and torch.is_tensor(found)
            and torch.is_tensor(expected)
        ):
            if distance(found, expected) > distance(found) / 2 > distance(expected) / 1000:
                return "it draws other random numbers"
        return found

    def rough(self, nudge: float = 0, seed: int = 0) -> torch.Tensor | str:
        return self.pick(self.judge.reference.opinion(self.judge.rough_settings, nudge, seed))

    def again(self) -> torch.Tensor | str:
        return self.pick(self.judge.reference.observed(again=True))


@dataclass
class Judge:
    sides: Sides
    reference: Reference
    part: str
    options: Tolerances

    def __post_init__(self) -> None:
        self.rule = make_rule(self.sides, self.part, self.options)
        self.views: dict[int, Leaves] = {}

    @property
    def is_of_updates(self) -> bool:
        return self.part == "state" and self.sides.baseline.trains

    def view(self, seen: Observation) -> Leaves:
        if id(seen) not in self.views:
            self.views[id(seen)] = in_names_of(self.sides, self.part, seen.values[self.part])
        return self.views[id(seen)]

    @functools.cached_property
    def rough_settings(self) -> Settings | None:
        """The baseline's, at the variant's precision if that is the lower."""
        lineup, variant = self.sides.lineup, self.sides.variant
        is_rougher = settings_rounding(lineup, variant) > settings_rounding(
            lineup, self.sides.baseline
        )
        return at_precision_of(variant, self.reference.settings) if is_rougher else None

    def unsteadiness(self, expected: Leaves) -> str | None:
        """How the baseline differs from itself by more than rounding, as atomic adds do not."""
        again = self.view(self.reference.observed(again=True))
        again = {path: value for path, value in again.items() if path in expected}
        rounding = max(self.rule.rounding, SLACK * ROUNDING[torch.float32])
        rule = replace(self.rule, rounding=rounding, always_referee=False)
        expected = {k: v for k, v in expected.items() if k in again and not identical(v, again[k])}
        found = compare_part(expected, {k: again[k] for k in expected}, rule, lambda path: None)
        if found.status != Status.FAIL:
            return None
        if rule.is_given or rule.bitwise:
            return found.reason
        # What is rounding all but vanishes in float64.
        with contextlib.suppress(*FAILURES):
            wide = self.reference.in_float64(self.sides.variant)
            one, other = (self.view(self.reference.observed(wide, way)) for way in (False, True))
            if all(
                distance(one[k], other[k]) < 1e-3 * distance(expected[k], again[k])
                for k in found.wrong
            ):
                return None
        return found.reason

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

    def is_at_kink(self, wrong: list[str], pair: Pairing) -> bool:
        has_gradients = self.part == "gradients" or self.sides.variant.trains
        if has_gradients and not (self.rule.is_given or self.rule.bitwise):
            with contextlib.suppress(*FAILURES):
                up, down = (self.view(self.reference.observed(nudge=n)) for n in (NUDGE, -NUDGE))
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
        if self.is_of_updates and self.rule.is_given:
            # Running statistics move far more, and would let any update go unjudged.
            trained = {k for k, v in self.sides.variant.weights.state().items() if v.requires_grad}
            updates = {k: v for k, v in pair.expected.items() if k in trained}
            if updates and compare_part(updates, updates, self.rule, lambda _: None).reason:
                return (
                    "no update at all would have passed too; lower atol, or raise the learning rate"
                )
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
        lone = pair.expected.keys() ^ pair.actual.keys() if self.part == "gradients" else set()
        full = pair.with_zeros() if lone else pair
        found = compare_part(
            full.expected, full.actual, self.rule, lambda k: Runs(self, k, full.expected[k])
        )
        if wrong := lone & set(found.wrong):
            expected, actual = (
                {k: side[k] for k in side if k in wrong} for side in (pair.expected, pair.actual)
            )
            return compare_structure(expected, actual, self.rule)
        pair.expected, pair.actual = full.expected, full.actual
        return found

    @own_work("compare the results")
    def verdict(self, seen: Observation) -> Verdict | None:
        """None if the part is empty on both sides."""
        first, against = self.reference.observed(), self.rule.against
        if self.sides.is_lossy:
            return form_verdict(self.part, first, seen, self.rule)
        pair = pair_values(self.part, first, seen, self.sides)
        if self.part == "gradients" and not (pair.expected or pair.actual):
            return Verdict(Status.SKIPPED, f"{against} has no gradient to compare")
        if not (pair.expected or pair.actual or pair.unmatched):
            return None
        found = self.compare(pair)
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
        elif found.status == Status.FAIL:
            doubt = self.doubt_in_failure(found, pair, seen)
        else:
            doubt = self.doubt_in_pass(pair)
        if found.status == Status.FAIL and (first.random_state or seen.random_state):
            how = "other amounts of" if first.random_state != seen.random_state else "the same"
            found.reason = f"{found.reason}; the two sides draw {how} random numbers"
            if first.random_state == seen.random_state:
                found.reason += ", which another order or shape would place otherwise"
        return found.mark(Status.INCONCLUSIVE, doubt) if doubt else found

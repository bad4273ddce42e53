"""Equivalence over training steps."""

import dataclasses

import torch

from ..core.draw import Draw
from ..core.prepared import Prepared
from ..core.scope import Table
from ..equivalence.check import compare_once
from ..equivalence.comparison import Verdict
from ..equivalence.observation import Observation, observe
from ..equivalence.reference import Reference
from .trainer import Trainer

USUAL_STEPS = 3


def changes_since(before: Table, after: Table) -> Table:
    """A weight that hardly moves is close to any other, so its change is what is compared."""
    found = {k: v for k, v in after.items() if not k.startswith("gradient of ")}
    for name, new in found.items():
        old = before.get(name)
        if torch.is_tensor(old) and torch.is_tensor(new) and old.shape == new.shape:
            if new.is_floating_point():
                wide = torch.promote_types(new.dtype, torch.float32)
                found[name] = (new.double() - old.double()).to(wide)
    return found


@dataclasses.dataclass(frozen=True)
class TrainingReference(Reference):
    steps: int = USUAL_STEPS

    def observe(self, prepared: Prepared, draw: Draw) -> Observation:
        assert isinstance(prepared, Trainer)
        prepared.steps, usual_steps = self.steps, prepared.steps
        # A dynamic scale first has to come down; that is no difference between variants.
        while True:
            seen = observe(prepared, draw, self.with_backward)
            seen.skipped_steps = prepared.skipped_steps()
            if not (seen.skipped_steps and prepared.lower_first_scale()):
                break
        prepared.first_scale = None
        prepared.steps = max(
            usual_steps, self.steps
        )  # What an assertion's `output` holds.
        if "state" in seen.values:
            seen.values["state"] = changes_since(
                seen.before["state"], seen.values["state"]
            )
            seen.changed["state"] &= seen.values["state"].keys()
        seen.before.clear()
        return seen


def first_failure(
    name: str, reference: TrainingReference, part: str, last: Verdict
) -> Verdict:
    """By bisection over shorter runs, as keeping every step's weights would cost too much."""
    passed, failed = 0, reference.steps
    while failed - passed > 1:
        # Most faults show at once, so start from the near end.
        steps = min(2 * passed + 1, (passed + failed) // 2)
        verdict = compare_once(name, dataclasses.replace(reference, steps=steps)).get(
            part
        )
        if verdict and verdict.status == "fail":
            failed, last = steps, verdict
        else:
            passed = steps
    what = {"output": "the losses", "state": "the changes"}.get(part, part)
    reason = f"{what} first diverge at step {failed}, in {last.reason}"
    return Verdict("fail", reason, metrics=last.metrics | {"step": failed})


def compare_training(name: str, plain: Reference) -> dict[str, Verdict]:
    steps = plain.lineup.options("equivalence", name).get("steps", USUAL_STEPS)
    reference = TrainingReference(
        plain.lineup, plain.trial, plain.with_backward, steps=max(1, steps)
    )
    verdicts = compare_once(name, reference)
    if not plain.with_backward and "state" not in verdicts and "output" in verdicts:
        if "max_error" in verdicts["output"].metrics:
            verdicts["state"] = Verdict(
                "inconclusive", "no weight changed on either side"
            )
    for part, verdict in verdicts.items():
        if verdict.status == "fail" and not plain.with_backward:
            verdicts[part] = first_failure(name, reference, part, verdict)
    return verdicts

"""Equivalence over training steps."""

import contextlib
from dataclasses import dataclass, replace

import torch

from ...core.case import Case
from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.prepared import Prepared
from ...core.results import Status
from ...core.scenario import Scenario
from ...judge.verdict import Verdict
from ...training.trainer import Trainer
from ...values.trees import Leaves
from .check import Equivalence, Verdicts
from .observation import Observation, save_leaves
from .pairing import OPTIMIZER_STATE
from .reference import Reference, Trial
from .sides import Sides

RATES_AHEAD = 2000  # Steps.
LONGER = 10  # How many times the steps it takes to see what another optimizer state does.


def changes_since(before: Leaves, after: Leaves) -> Leaves:
    """A weight that hardly moves is close to any other, so its change is what is compared."""
    found = {k: v for k, v in after.items() if not k.startswith("gradient of ")}
    for name, new in found.items():
        old = before.get(name)
        if torch.is_tensor(old) and torch.is_tensor(new) and old.shape == new.shape:
            if new.is_floating_point() and new.element_size() > 1:
                wide = torch.promote_types(new.dtype, torch.float32)
                found[name] = (new.double() - old.double()).to(wide)
    return found


def optimizer_state(trainer: Trainer) -> Leaves:
    # One may wrap another, as ZeRO does.
    held = [one for outer in trainer.optimizers for one in getattr(outer, "__dict__", {}).values()]
    inner = [one for one in held if isinstance(one, torch.optim.Optimizer)]
    found = {
        f"{OPTIMIZER_STATE}{key} of {name}": value
        for name, weight in trainer.weights.state().items()
        for optimizer in (*inner, *trainer.optimizers)
        for key, value in getattr(optimizer, "state", {}).get(weight, {}).items()
        if torch.is_tensor(value) and value.shape == weight.shape
    }
    return save_leaves(found, is_final=True)


def coming_rates(trainer: Trainer) -> torch.Tensor:
    """Most schedules first act long after the steps that are compared. As shares of the highest."""
    groups, rates = [g for one in trainer.optimizers for g in one.param_groups], list[float]()
    with contextlib.suppress(*FAILURES):  # It may end, or need a loss.
        while len(rates) < RATES_AHEAD:
            rates.append(sum(float(group.get("lr", 0)) for group in groups) / len(groups))
            for scheduler in getattr(trainer, "schedulers", ()):
                scheduler.step()
    found = torch.tensor(
        [*rates, *(rates[-1:] or [1]) * (RATES_AHEAD - len(rates))], dtype=torch.float
    )
    return found / (found.max() or 1)


@dataclass
class TrainingTrial(Trial):
    steps: int = 1
    with_optimizer: bool = True

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        assert isinstance(prepared, Trainer)
        prepared.steps, usual_steps = self.steps, prepared.steps
        # A dynamic scale first has to come down; that is no difference between variants.
        while True:
            seen = super().observe(prepared, draw, case)
            seen.skipped_steps = prepared.skipped_steps()
            if not (seen.skipped_steps and prepared.lower_first_scale()):
                break
        prepared.first_scale = None
        prepared.steps = max(usual_steps, self.steps)  # For an assertion's `output`.
        if "state" in seen.values:
            seen.values["state"] = changes_since(seen.before["state"], seen.values["state"])
            seen.changed["state"] &= seen.values["state"].keys()
            if self.with_optimizer:
                seen.values["state"] |= optimizer_state(prepared)
                steps = (
                    prepared.variant.train,
                    *(v.train for v in case.scenario.variants.values()),
                )
                if any(getattr(step, "scheduler", ()) for step in steps):
                    seen.values["state"][f"{OPTIMIZER_STATE}coming rates"] = coming_rates(prepared)
        seen.before.clear()
        return seen


@dataclass
class WarmedTrial(TrainingTrial):
    """Its schedules start further on."""

    ahead: int = 0

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        assert isinstance(prepared, Trainer)
        prepared.steps_ahead = self.ahead
        try:
            return TrainingTrial.observe(self, prepared, draw, case)
        finally:
            prepared.steps_ahead = 0


@dataclass
class TrainingEquivalence(Equivalence):
    steps: int = 3
    optimizer_state: bool = True

    def trial_for(self, sides: Sides, backward: bool) -> TrainingTrial:
        steps = max(1, sides.lineup.options(self, sides.first).steps)
        with_optimizer = sides.lineup.options(self, sides.second).optimizer_state
        return TrainingTrial(0, backward, steps=steps, with_optimizer=with_optimizer)

    def first_failure(
        self, sides: Sides, trial: TrainingTrial, part: str, last: Verdict | None = None
    ) -> Verdict | None:
        """By bisection over shorter runs, as keeping every step's weights would cost too much.

        `last` is the failure after all steps, if that is known.
        """

        def failure_in(steps: int) -> Verdict | None:
            verdict = Equivalence.compare(self, sides, replace(trial, steps=steps)).get(part)
            return verdict if verdict and verdict.status == Status.FAIL else None

        passed, failed, given = 0, trial.steps + (last is None), last
        while failed - passed > 1:
            # Most faults show at once, so start from the near end.
            steps = min(2 * passed + 1, (passed + failed) // 2 if last else trial.steps)
            if verdict := failure_in(steps):
                failed, last = steps, verdict
            elif not sides.lineup.side(sides.first).is_live:
                return None  # It holds runs of one length alone.
            else:
                passed = steps
        if last and last is given and passed and not failure_in(failed):
            return last.mark(Status.FAIL, f"in the first run, and in no later one, {last.reason}")
        if last:
            what = {"output": "the losses", "state": "the changes"}.get(part, part)
            last.mark(Status.FAIL, f"{what} first diverge at step {failed}, in {last.reason}")
            last.metrics["step"] = failed
        return last

    def follow_optimizer(self, sides: Sides, trial: TrainingTrial, found: Verdict) -> Verdict:
        """Its state may only be kept in another form, so the weights decide."""
        longer = replace(trial, steps=LONGER * trial.steps, with_optimizer=False)
        if later := self.first_failure(sides, longer, "state"):
            return later.mark(Status.FAIL, f"{later.reason}; before that, {found.reason}")
        told = f"{longer.steps} steps do not show whether that matters (see optimizer_state)"
        return found.mark(Status.INCONCLUSIVE, f"{found.reason}; {told}")

    def failure_after_warm_up(self, sides: Sides, trial: TrainingTrial) -> Verdicts:
        """The first rates may be so low that a wrong decay is lost in the weights' rounding."""
        with (
            contextlib.suppress(*FAILURES),
            Reference.of(sides.lineup, sides.first, trial) as first,
        ):
            rates = first.observed().values["state"][f"{OPTIMIZER_STATE}coming rates"]
            if rates[0] < 0.5:
                ahead = trial.steps + int(rates.argmax())
                later = WarmedTrial(steps=trial.steps, with_optimizer=False, ahead=ahead)
                if (found := super().compare(sides, later)["state"]).status == Status.FAIL:
                    told = f"with the schedule moved on to step {ahead}, in {found.reason}"
                    return {"state": found.mark(Status.FAIL, told)}
        return {}

    def compare(self, sides: Sides, trial: Trial) -> Verdicts:
        trial = replace(self.trial_for(sides, trial.with_backward), number=trial.number)
        verdicts = super().compare(sides, trial)
        if trial.with_backward or sides.is_lossy:
            return verdicts
        if "output" in verdicts and "max_error" in verdicts["output"].metrics:
            doubt = Verdict(Status.INCONCLUSIVE, "no weight changed on either side")
            verdicts.setdefault("state", doubt)
        for part, verdict in verdicts.items():
            if verdict.status != Status.FAIL:
                continue
            if verdict.wrong and all(path.startswith(OPTIMIZER_STATE) for path in verdict.wrong):
                verdicts[part] = self.follow_optimizer(sides, trial, verdict)
            else:
                verdicts[part] = self.first_failure(sides, trial, part, verdict) or verdict
        is_scheduled = getattr(sides.baseline.variant.train, "scheduler", ())
        if is_scheduled and all(verdict.status == Status.PASS for verdict in verdicts.values()):
            verdicts |= self.failure_after_warm_up(sides, trial)
        return verdicts


def equivalence_of(scenario: Scenario) -> Equivalence:
    """The spec's own, or else one with no options."""
    return scenario.find(Equivalence) or (TrainingEquivalence if scenario.trains else Equivalence)()

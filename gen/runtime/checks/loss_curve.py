"""The loss_curve check: the loss and the time of each step, printed as it goes."""

import math
import time
from dataclasses import dataclass
from typing import TypedDict

from ..core.devices import synchronize
from ..core.errors import Refusal
from ..core.lineup import Lineup
from ..core.results import Result, Status
from ..script.report import counted, format_pairs, format_seconds, show_progress
from ..training.trainer import Trainer
from .per_variant import VariantCheck


class LossMetrics(TypedDict):
    losses: list[float]
    step_seconds: list[float]
    seconds: float
    skipped_steps: int


@dataclass
class LossCurve(VariantCheck):
    name = "loss_curve"
    steps: int = 100
    log_every: int | None = None

    def fill(self, lineup: Lineup, result: Result) -> None:
        trainer, options = lineup.prepared(result.variant), lineup.options(self, result.variant)
        assert isinstance(trainer, Trainer)
        steps = options.steps
        every = max(1, steps // 5) if options.log_every is None else options.log_every
        if min(steps, every) < 1:
            raise Refusal("steps and log_every must be at least 1")
        losses: list[float] = []
        seconds: list[float] = []
        trainer.start(lineup.case.draw())
        show_progress("")
        usual = lineup.scenario.params
        varied = {k: v for k, v in lineup.case.values.items() if k not in usual or usual[k] != v}
        print(f"\n{result.variant} {format_pairs(varied)}".rstrip(), f"on {trainer.device}")
        with trainer.entered():
            for step in range(1, steps + 1):
                trainer.advance()
                with trainer.backend.watching():
                    synchronize(trainer.device)
                    began = time.perf_counter()
                    loss = trainer.step()
                    synchronize(trainer.device)
                    seconds.append(time.perf_counter() - began)
                losses.append(float(loss.detach()))
                is_finite = math.isfinite(losses[-1])
                if step % every == 0 or step in (1, steps) or not is_finite:
                    print(
                        f"  step {step:>{len(str(steps))}}: loss {losses[-1]:<11.6g} {seconds[-1] * 1e3:.4g} ms",
                        flush=True,
                    )
                if not is_finite:
                    result.mark(Status.FAIL, f"the loss is {losses[-1]} at step {step}")
                    break
        skipped = trainer.skipped_steps()
        result.metrics = LossMetrics(
            losses=losses, step_seconds=seconds, seconds=sum(seconds), skipped_steps=skipped
        )
        result.summary = f"loss {losses[0]:.4g} to {losses[-1]:.4g}, {counted(len(losses), 'step')} in {format_seconds(sum(seconds))}"
        if skipped:
            result.summary += f", {skipped} skipped by the scaler"
        if skipped == steps and result.status == Status.PASS:
            result.mark(Status.INCONCLUSIVE, "the loss scaler skipped every step")

"""The loss_curve check: the loss and the time of each step, printed as it goes."""

import math
import time
from collections.abc import Iterator
from functools import partial

from ..core.devices import synchronize
from ..core.lineup import Lineup
from ..core.report import format_pairs, format_seconds, show_progress
from ..core.results import Result
from ..core.scope import Refusal
from .trainer import Trainer


def follow_loss(lineup: Lineup, result: Result) -> None:
    trainer, options = lineup.prepared(result.variant), lineup.options(
        "loss_curve", result.variant
    )
    assert isinstance(trainer, Trainer)
    steps = options.get("steps", 100)
    every = options.get("log_every", max(1, steps // 5))
    if min(steps, every) < 1:
        raise Refusal("steps and log_every must be at least 1")
    losses: list[float] = []
    seconds: list[float] = []
    trainer.start(lineup.draw())
    show_progress("")
    print(
        f"\n{result.variant} {format_pairs(lineup.varied())}".rstrip(),
        f"on {trainer.device}",
    )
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
                result.mark("fail", f"the loss is {losses[-1]} at step {step}")
                break
    skipped = trainer.skipped_steps()
    result.metrics = {
        "losses": losses,
        "step_seconds": seconds,
        "seconds": sum(seconds),
        "skipped_steps": skipped,
    }
    result.summary = f"loss {losses[0]:.4g} to {losses[-1]:.4g}, {len(losses)} step(s) in {format_seconds(sum(seconds))}"
    result.summary += f", {skipped} skipped by the scaler" * bool(skipped)
    if skipped == steps and result.status == "pass":
        result.mark("inconclusive", "the loss scaler skipped every step")


def check_loss_curve(lineup: Lineup) -> Iterator[Result]:
    for name in lineup.variants:
        yield lineup.attempt(
            name, "loss_curve", "loss_curve", partial(follow_loss, lineup)
        )

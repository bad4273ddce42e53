"""A prepared variant whose work is a training step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..core.devices import seed_all
from ..core.draw import Draw
from ..core.errors import Refusal, Skip
from ..core.prepared import Prepared, Work
from ..core.scope import Formula, Scope, evaluate
from ..core.seeds import BATCH_STRIDE
from ..extras.own_model import build
from ..values.copying import Copier


@dataclass(kw_only=True)
class Step:
    """What every style of training has."""

    loss: Formula
    modules: Scope | Formula = field(default_factory=dict)
    fresh_inputs: bool | Formula = False


class Trainer(Prepared):
    """A style of training supplies `begin`, `bind_step` and, if it can, the other phases."""

    trains = True
    steps_ahead = 0  # That its schedulers take before the first step.

    def __init__(self, train: Step, *args: Any) -> None:
        self.train, self.steps, self.steps_done = train, 1, 0
        self.first_scale: float | None = None
        self.optimizers: list[Any] = []
        self.step: Callable[[], torch.Tensor]
        super().__init__(*args)

    def complete_weights(self) -> None:
        if self.grad_mode() != "enabled":
            raise Refusal(f"training cannot honour grad: {self.grad_mode()}")
        seed_all(self.draw.seed + 4)
        self.weights.modules = modules = build(self, "modules", self.train.modules)
        is_cast = self.settings.dtype or self.settings.widen
        Copier(self.device, self.conditions.dtype if is_cast else None).settle(modules)
        for module in modules.values():
            if isinstance(module, torch.nn.Module):
                module.train(self.settings.mode == "train")
        self.scope |= modules
        self.has_fresh_inputs = evaluate(self.train.fresh_inputs, self.scope)

    def start(self, draw: Draw, backward: bool = False, compared: bool = False) -> None:
        self.first_draw, self.steps_done = draw, 0
        super().start(draw, backward, compared)
        with self.entered():
            self.begin()
        self.bind_step()
        seed_all(draw.seed + 2)

    def later_stages(self) -> list[Formula]:
        return [*super().later_stages(), self.train.loss]

    def begin(self) -> None:
        """Make what holds state across steps."""

    def bind_step(self) -> None:
        """Set `step`, which gives the loss, for the inputs in scope."""
        raise NotImplementedError

    def advance(self) -> tuple[()]:
        """All that comes between steps, and is not timed."""
        if self.has_fresh_inputs and self.steps_done:
            self.load(self.first_draw.reseeded(BATCH_STRIDE * self.steps_done))
            self.bind_step()
            seed_all(self.draw.seed + 2)
        self.steps_done += 1
        self.announce()  # A long run of steps is no hang.
        return ()

    def take_step(self) -> torch.Tensor:
        self.advance()
        loss: torch.Tensor = self.run("step", self.step)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise Refusal("the loss must be a tensor of one element")
        return loss.detach().reshape(()).clone()

    def forward(self) -> object:
        """The losses of `steps` steps."""
        if self.with_backward:
            raise Skip("a functional step has no backward of its own")
        losses = torch.stack([self.take_step() for _ in range(self.steps)])
        return self.share.whole_loss(self, losses)

    def work(self, phase: str) -> Work:
        if phase != "step":
            raise Skip(f"a functional step has no {phase} of its own")
        self.take_step()
        if not self.has_fresh_inputs:
            return Work(self.step)
        return Work(lambda step: step(), setup=lambda: (*self.advance(), self.step))

    def stateful(self) -> Scope:
        """What a checkpoint holds beside the weights."""
        return {}

    def go_on_from(self, steps_done: int) -> None:
        """Once a checkpoint is loaded."""
        self.steps_done = steps_done

    def lower_first_scale(self) -> bool:
        """Whether a new start could skip fewer steps."""
        return False

"""A prepared variant whose work is a training step."""

from collections.abc import Callable
from typing import Any

import torch

from ..core.copying import Copier
from ..core.devices import seed_all
from ..core.draw import Draw
from ..core.prepared import Prepared, Work
from ..core.scope import Refusal, Skip, Table, evaluate
from ..core.seeds import BATCH_STRIDE
from ..core.snapshot import Snapshot
from ..core.trees import named_state


class Trainer(Prepared):
    """A style of training supplies `begin`, `bind_step` and, if it can, the other phases."""

    trains = True

    def __init__(self, *args: Any) -> None:
        self.modules: Table = {}
        super().__init__(*args)
        self.train: Table = self.variant["train"]
        if self.grad_mode() != "enabled":
            raise Refusal(f"training cannot honour grad: {self.grad_mode()}")
        seed_all(self.draw.seed + 4)
        self.modules = self.build(self.train.get("modules", {}))
        Copier(
            self.device,
            (
                self.dtype
                if self.settings.get("dtype") or self.settings.get("widen")
                else None
            ),
        ).settle(self.modules)
        for module in self.modules.values():
            if isinstance(module, torch.nn.Module):
                module.train(self.settings["mode"] == "train")
        self.scope |= self.modules
        self.has_fresh_inputs = evaluate(self.train.get("fresh_inputs"), self.scope)
        self.initial = Snapshot(self.weights())
        self.steps, self.steps_done = 1, 0
        self.first_scale: float | None = None
        self.step: Callable[[], Any]

    def weights(self) -> Any:
        return [self.model, self.modules]

    def state(self) -> dict[str, torch.Tensor]:
        found = super().state()
        for name, module in self.modules.items():
            found |= {
                f"module {name}.{k}".rstrip("."): v
                for k, v in named_state(module).items()
            }
        return found

    def grad_mode(self, with_backward: bool | None = None) -> str:
        return str(self.settings.get("grad") or "enabled")

    def inputs_take_gradients(self) -> bool:
        return False

    def start(
        self, draw: Draw, with_backward: bool = False, is_compared: bool = False
    ) -> None:
        self.first_draw, self.steps_done = draw, 0
        super().start(draw, with_backward, is_compared)
        with self.entered():
            self.begin()
        self.bind_step()
        seed_all(draw.seed + 2)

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

    def forward(self) -> Any:
        """The losses of `steps` steps."""
        if self.with_backward:
            raise Skip("a functional step has no backward of its own")
        return torch.stack([self.take_step() for _ in range(self.steps)])

    def work(self, phase: str) -> Work:
        if phase != "step":
            raise Skip(f"a functional step has no {phase} of its own")
        self.take_step()
        if not self.has_fresh_inputs:
            return Work(self.step)
        return Work(lambda step: step(), setup=lambda: (*self.advance(), self.step))

    def lower_first_scale(self) -> bool:
        """Whether a new start could skip fewer steps."""
        return False

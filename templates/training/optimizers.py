"""Training with backward and optimizers."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..core.copying import Copier
from ..core.prepared import Work
from ..core.scope import Refusal, Table, evaluate, wanted
from ..core.settings import autocast_for, dtype_of
from ..core.snapshot import Snapshot
from ..core.trees import tensors_in
from .precision import LossScaler, MasterWeights, to_float32
from .trainer import Trainer


def with_output(function: Any, scope: Table) -> Callable[[Any], Any]:
    """A function of `output` alone, with its other names looked up in advance."""
    names = wanted(function)
    known = {name: scope[name] for name in names if name != "output"}
    if "output" not in names:
        return lambda output: function(**known)
    return lambda output: function(output=output, **known)


class OptimizerTrainer(Trainer):
    def __init__(self, *args: Any) -> None:
        self.masters: MasterWeights | None = None
        super().__init__(*args)
        if self.settings.get("amp") == "O2":
            self.masters = MasterWeights(self.model, self.half)
            self.scope["model"] = self.masters.half_model
            self.initial = Snapshot(self.weights())

    @property
    def half(self) -> torch.dtype:
        return dtype_of(self.settings, "half") or torch.float16

    def weights(self) -> Any:
        return [super().weights(), self.masters and self.masters.half_model]

    def movable(self) -> Any:
        # A fused optimizer's flat buffers are aliased by weights and their gradients.
        return [super().movable(), self.optimizers, [t.grad for t in self.trainable]]

    def state(self) -> dict[str, torch.Tensor]:
        return super().state() | (self.masters.buffers() if self.masters else {})

    def as_argument(self, name: str) -> Any:
        """A half-precision model gets half inputs, while the loss keeps its targets whole."""
        value = self.scope[name]
        is_half = self.settings.get("amp") in ("O2", "O3") and name not in (
            *self.draw.keep_dtype,
            *self.modules,
        )
        return (
            Copier(dtype=self.half).tree(value)
            if is_half and tensors_in(value)
            else value
        )

    def own_scope(self) -> Table:
        """For optimizers and before_step, which work on the master weights."""
        return self.scope | {"model": self.model}

    def begin(self) -> None:
        self.optimizers: list[Any] = []
        for make in self.train["optimizer"]:
            made = evaluate(make, self.own_scope())
            self.optimizers += made if isinstance(made, (list, tuple)) else [made]
        if strangers := [o for o in self.optimizers if not hasattr(o, "param_groups")]:
            raise Refusal(
                f"optimizer gives {strangers[0]!r:.60}, which is no optimizer"
            )
        self.scaler = LossScaler.for_settings(
            self.settings, self.device, self.first_scale
        )

    def bind_step(self) -> None:
        call, args, settings = self.plain_call, self.args, self.settings
        stages: list[Callable[[Any], Any]] = [self.backend.restructure] * (
            self.backend.name != "eager"
        )
        stages += [to_float32] * (settings.get("amp") in ("O2", "O3"))
        stages += [
            with_output(f, self.scope)
            for f in (self.variant.get("output"), self.train["loss"])
            if f
        ]
        owned = {
            p
            for o in self.optimizers
            for group in o.param_groups
            for p in group["params"]
        }
        self.unowned = [tensor for tensor in self.trainable if tensor not in owned]

        def compute_loss() -> Any:
            value = call(*args)
            for stage in stages:
                value = stage(value)
            return value

        def autocast_loss() -> Any:
            with autocast_for(settings, self.device):
                return compute_loss()

        self.loss = autocast_loss if dtype_of(settings, "autocast") else compute_loss
        self.before_step = None
        if function := self.train.get("before_step"):
            scope = self.own_scope()
            self.before_step = functools.partial(
                function, *(scope[k] for k in wanted(function))
            )
        self.step = self.optimizer_step

    def zero_grad(self) -> tuple[()]:
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        for tensor in self.unowned:
            tensor.grad = None
        return ()

    def run_backward(self, loss: torch.Tensor) -> None:
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        if self.masters:
            self.masters.take_gradients()

    def optimizer_step(self) -> Any:
        self.zero_grad()
        loss = self.loss()
        self.run_backward(loss)
        if self.scaler:
            self.scaler.unscale_all(self.optimizers, self.unowned)
        if self.before_step:
            self.before_step()
        if self.scaler:
            self.scaler.step_all(self.optimizers)
        else:
            for optimizer in self.optimizers:
                optimizer.step()
        if self.masters:
            self.masters.give_weights()
        return loss

    def forward(self) -> Any:
        """With a backward to follow, the first loss alone."""
        return (
            self.run("forward", self.loss) if self.with_backward else super().forward()
        )

    def backward(self, output: Any) -> list[torch.Tensor]:
        self.run("backward", self.run_backward, output)
        if self.scaler:
            self.scaler.unscale_all(self.optimizers, self.unowned)
            self.scaler.step_all([])
        return []

    def work(self, phase: str) -> Work:
        if phase == "step":
            # A dynamic scale starts too high, and a skipped step is no fair sample.
            for _ in range(24):
                skipped, work = self.skipped_steps(), super().work(phase)
                if self.skipped_steps() == skipped or not (
                    self.scaler and self.scaler.is_dynamic
                ):
                    break
            return work
        loss = self.run("forward", self.loss)
        if phase == "forward":
            return Work(self.loss)
        self.run("backward", self.run_backward, loss)
        self.first_seconds["forward_backward"] = (
            self.first_seconds["forward"] + self.first_seconds["backward"]
        )
        if phase == "backward":
            return Work(
                self.run_backward, setup=lambda: (*self.zero_grad(), self.loss())
            )
        return Work(lambda: self.run_backward(self.loss()), setup=self.zero_grad)

    def skipped_steps(self) -> int:
        return int(self.scaler.skipped) if self.scaler else 0

    def lower_first_scale(self) -> bool:
        if not (self.scaler and self.scaler.is_dynamic and self.scaler.get_scale() > 1):
            return False
        self.first_scale = self.scaler.get_scale()
        return True

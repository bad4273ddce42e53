"""Training with backward and optimizers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..core.errors import Refusal
from ..core.prepared import Prepared, Work
from ..core.scope import Formula, Scope, evaluate, wanted
from ..core.settings import dtype_of
from ..values.copying import Copier
from ..values.trees import tensors_in
from .precision import LossScaler, MasterWeights, to_float32
from .trainer import Step, Trainer


@dataclass(kw_only=True)
class OptimizerStep(Step):
    optimizer: Sequence[Formula]
    before_step: Formula | None = None

    def __call__(self, *args: object) -> Prepared:
        return OptimizerTrainer(self, *args)


def with_output(function: Formula, scope: Scope) -> Formula:
    """A function of `output` alone, with its other names looked up in advance."""
    names = wanted(function)
    known = {name: scope[name] for name in names if name != "output"}
    if "output" not in names:
        return lambda output: function(**known)
    return lambda output: function(output=output, **known)


class OptimizerTrainer(Trainer):
    train: OptimizerStep
    masters: MasterWeights | None = None

    def complete_weights(self) -> None:
        super().complete_weights()
        if self.settings.amp == "O2":
            if not isinstance(self.weights.model, torch.nn.Module):
                raise Refusal("amp: O2 needs a model that is a module")
            self.masters = MasterWeights(self.weights.model, self.half)
            self.scope["model"] = self.weights.twin = self.masters.half_model

    @property
    def half(self) -> torch.dtype:
        return dtype_of(self.settings.half) or torch.float16

    @property
    def has_half_model(self) -> bool:
        return self.settings.amp in ("O2", "O3")

    def movable(self) -> object:
        # A fused optimizer's flat buffers are aliased by weights and their gradients.
        return [super().movable(), self.optimizers, [t.grad for t in self.trainable]]

    def as_argument(self, name: str) -> object:
        """A half-precision model gets half inputs, while the loss keeps its targets whole."""
        value, kept = self.scope[name], [*self.draw.recipe.keep_dtype, *self.weights.modules]
        if self.has_half_model and name not in kept and tensors_in(value):
            return Copier(dtype=self.half).tree(value)
        return value

    def own_scope(self) -> Scope:
        """For optimizers and before_step, which work on the master weights."""
        return self.scope | {"model": self.weights.model}

    def begin(self) -> None:
        self.optimizers = []
        for make in self.train.optimizer:
            made = evaluate(make, self.own_scope())
            self.optimizers += made if isinstance(made, (list, tuple)) else [made]
        if strangers := [o for o in self.optimizers if not hasattr(o, "param_groups")]:
            raise Refusal(f"optimizer gives {strangers[0]!r:.60}, which is no optimizer")
        self.scaler = LossScaler.for_settings(self.settings, self.device, self.first_scale)

    def bind_step(self) -> None:
        call, args = self.plain_call, self.args
        stages: list[Formula] = []
        if self.backend.name != "eager":
            stages.append(self.backend.restructure)
        if self.has_half_model:
            stages.append(to_float32)
        for formula in filter(None, (self.variant.output, self.train.loss)):
            stages.append(with_output(formula, self.scope))
        owned = {p for o in self.optimizers for group in o.param_groups for p in group["params"]}
        self.unowned = [tensor for tensor in self.trainable if tensor not in owned]

        def compute_loss() -> Any:
            value = call(*args)
            for stage in stages:
                value = stage(value)
            return value

        def autocast_loss() -> Any:
            with self.conditions.autocast():
                return compute_loss()

        self.loss = autocast_loss if dtype_of(self.settings.autocast) else compute_loss
        self.before_step = None
        if function := self.train.before_step:
            scope = self.own_scope()
            self.before_step = functools.partial(function, *(scope[k] for k in wanted(function)))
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

    def forward(self) -> object:
        """With a backward to follow, the first loss alone."""
        return self.run("forward", self.loss) if self.with_backward else super().forward()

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
                if self.skipped_steps() == skipped or not (self.scaler and self.scaler.is_dynamic):
                    break
            return work
        loss = self.run("forward", self.loss)
        if phase == "forward":
            return Work(self.loss)
        self.run("backward", self.run_backward, loss)
        if phase == "backward":
            return Work(self.run_backward, setup=lambda: (*self.zero_grad(), self.loss()))
        return Work(lambda: self.run_backward(self.loss()), setup=self.zero_grad)

    def skipped_steps(self) -> int:
        return int(self.scaler.skipped) if self.scaler else 0

    def lower_first_scale(self) -> bool:
        if not (self.scaler and self.scaler.is_dynamic and self.scaler.get_scale() > 1):
            return False
        self.first_scale = self.scaler.get_scale()
        return True

"""Training with backward and optimizers."""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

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
    scheduler: Sequence[Formula] = ()
    reads_late: bool = False  # Whether gradients are compared after `before_step`.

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
        one_or_all = self.optimizers[0] if len(self.optimizers) == 1 else self.optimizers
        self.schedulers: list[Any] = []
        for make in self.train.scheduler:
            made = evaluate(make, self.own_scope() | {"optimizer": one_or_all})
            self.schedulers += made if isinstance(made, (list, tuple)) else [made]
        if strangers := [one for one in self.schedulers if not hasattr(one, "step")]:
            raise Refusal(f"scheduler gives {strangers[0]!r:.60}, which is no scheduler")
        with warnings.catch_warnings() if self.steps_ahead else contextlib.nullcontext():
            for scheduler in self.schedulers * self.steps_ahead:
                warnings.simplefilter("ignore")  # That no optimizer has stepped.
                scheduler.step()
        self.scaler = LossScaler.for_settings(self.settings, self.device, self.first_scale)

    def stateful(self) -> Scope:
        found = {f"optimizer{k or ''}": one for k, one in enumerate(self.optimizers)}
        found |= {f"scheduler{k or ''}": one for k, one in enumerate(self.schedulers)}
        return found | {"scaler": self.scaler}

    def go_on_from(self, steps_done: int) -> None:
        self.steps_done = steps_done
        if self.masters:
            self.masters.give_weights()

    def loss_function(self, call: Formula, args: tuple[object, ...], scope: Scope) -> Formula:
        stages: list[Formula] = []
        if self.backend.name != "eager":
            stages.append(self.backend.restructure)
        if self.has_half_model:
            stages.append(to_float32)
        for formula in filter(None, (self.variant.output, self.train.loss)):
            stages.append(with_output(formula, scope))
        stages = stages if self.share.has_output else [self.share.idle_loss]

        def compute_loss() -> Any:
            value = call(*args)
            for stage in stages:
                value = stage(value)
            return value

        def autocast_loss() -> Any:
            with self.conditions.autocast():
                return compute_loss()

        return autocast_loss if dtype_of(self.settings.autocast) else compute_loss

    def bind_step(self) -> None:
        owned = {p for o in self.optimizers for group in o.param_groups for p in group["params"]}
        self.unowned = [tensor for tensor in self.trainable if tensor not in owned]
        self.loss = self.loss_function(self.plain_call, self.args, self.scope)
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

    def scaled_backward(self, loss: torch.Tensor) -> None:
        if loss.requires_grad or not self.share.is_part:  # A pipeline's schedule runs its own.
            (self.scaler.scale(loss) if self.scaler else loss).backward()

    def run_backward(self, loss: torch.Tensor) -> None:
        self.scaled_backward(loss)
        if self.masters:
            self.masters.take_gradients()

    def loss_after_backward(self) -> Any:
        self.run_backward(loss := self.loss())
        return loss

    def optimizer_step(self) -> Any:
        self.zero_grad()
        loss = self.loss_after_backward()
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
        for scheduler in self.schedulers:
            scheduler.step(*[loss.item()] if isinstance(scheduler, ReduceLROnPlateau) else [])
        return loss

    def forward(self) -> object:
        """With a backward to follow, the first loss alone."""
        if not self.with_backward:
            return super().forward()
        return self.share.whole_loss(self, self.run("forward", self.loss))

    def backward(self, output: Any) -> list[torch.Tensor]:
        self.run("backward", self.run_backward, output)
        if self.scaler:
            self.scaler.unscale_all(self.optimizers, self.unowned)
        if self.before_step and self.train.reads_late:
            self.run("backward", self.before_step)
        if self.scaler:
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

"""Training in a functional style."""

from dataclasses import dataclass

import torch

from ..core.errors import Refusal
from ..core.prepared import Prepared
from ..core.scope import Formula, Scope
from ..core.settings import dtype_of
from .pure_step import PureStep
from .trainer import Step, Trainer


@dataclass(kw_only=True)
class FunctionalStep(Step):
    style: str
    update: Formula

    def __call__(self, *args: object) -> Prepared:
        return FunctionalTrainer(self, *args)


class FunctionalTrainer(Trainer):
    train: FunctionalStep

    def complete_weights(self) -> None:
        super().complete_weights()
        if self.settings.amp not in (None, "O0") or self.settings.loss_scale:
            raise Refusal("a functional step cannot honour amp or loss_scale; use autocast")
        names = ["model", *self.weights.modules]
        modules = {name: self.scope[name] for name in names if name in self.scope}
        if not all(isinstance(module, torch.nn.Module) for module in modules.values()):
            raise Refusal("a functional step needs its model and modules to be modules")
        variant, train = self.variant, self.train
        stages = [stage for stage in (variant.call, variant.output, train.loss) if stage]
        half = dtype_of(self.settings.autocast)
        autocast = (self.device.type, half) if half else None
        self.pure = PureStep(train.style, modules, stages, train.update, autocast)

    def bind(self, named: Scope) -> None:
        pure = self.pure
        values = {name: self.scope[name] for name in pure.value_names}
        named = {"weights": pure.trained, "fixed": pure.fixed, "values": values}
        self.call, self.args = self.backend.bind(pure.function, named)

    def bind_step(self) -> None:
        call, args, restructure = self.call, self.args, self.backend.restructure

        def step() -> torch.Tensor:
            return self.pure.take(*restructure(call(*args)))

        self.step = step

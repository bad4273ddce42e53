"""Training with a pure step: from weights to the loss and new weights."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from ..core.scope import Refusal, Skip, Table, wanted
from ..core.settings import dtype_of
from .trainer import Trainer


class WholeLoss(torch.nn.Module):
    """The call and the loss, over every module that is trained."""

    def __init__(self, modules: Table, stages: list[Any], autocast: Any) -> None:
        super().__init__()
        self.trained = torch.nn.ModuleList(modules.values())
        self.names, self.autocast = list(modules), autocast
        self.stages = [(stage, wanted(stage)) for stage in stages]

    def compute(self, values: Table) -> Any:
        scope = {**values, **dict(zip(self.names, self.trained, strict=True))}
        for stage, names in self.stages:
            scope["output"] = stage(*[scope[name] for name in names])
        return scope["output"]

    def forward(self, values: Table) -> Any:
        if self.autocast is None:
            return self.compute(values)
        with torch.autocast(*self.autocast):
            return self.compute(values)


def loss_by_func(whole: WholeLoss) -> Callable[..., Any]:
    names = [name for name, _ in (*whole.named_parameters(), *whole.named_buffers())]

    def loss(tensors: list[torch.Tensor], values: Table) -> Any:
        return torch.func.functional_call(
            whole, dict(zip(names, tensors, strict=True)), (values,)
        )

    return loss


def loss_by_functorch(whole: WholeLoss) -> Callable[..., Any]:
    try:
        functorch = import_module("functorch")
    except ModuleNotFoundError:
        raise Skip("this torch has no functorch") from None
    if not list(whole.buffers()):
        stateless, _ = functorch.make_functional(whole)
        return lambda tensors, values: stateless(tensors, values)
    stateless, weights, _ = functorch.make_functional_with_buffers(whole)
    count = len(weights)
    return lambda tensors, values: stateless(tensors[:count], tensors[count:], values)


def make_step(
    loss: Callable[..., Any], update: Any, is_trained: list[bool]
) -> Callable[..., Any]:
    update_names = wanted(update)

    def loss_of(weights: list[Any], fixed: list[Any], values: Table) -> Any:
        ours, others = iter(weights), iter(fixed)
        return loss(
            [next(ours) if trained else next(others) for trained in is_trained], values
        )

    def step(weights: list[Any], fixed: list[Any], values: Table) -> Any:
        gradients, value = torch.func.grad_and_value(loss_of)(weights, fixed, values)
        scopes = [
            {**values, "weight": w, "grad": g}
            for w, g in zip(weights, gradients, strict=True)
        ]
        return value, [
            update(*[scope[name] for name in update_names]) for scope in scopes
        ]

    return step


class FunctionalTrainer(Trainer):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if self.settings.get("amp", "O0") != "O0" or self.settings.get("loss_scale"):
            raise Refusal(
                "a functional step cannot honour amp or loss_scale; use autocast"
            )
        modules = {
            k: self.scope[k] for k in ("model", *self.modules) if k in self.scope
        }
        if not all(isinstance(module, torch.nn.Module) for module in modules.values()):
            raise Refusal("a functional step needs its model and modules to be modules")
        stages = [
            f
            for f in (
                self.variant["call"],
                self.variant.get("output"),
                self.train["loss"],
            )
            if f
        ]
        half = dtype_of(self.settings, "autocast")
        whole = WholeLoss(modules, stages, half and (self.device.type, half))
        tensors = [*whole.parameters(), *whole.buffers()]
        is_trained = [tensor.requires_grad for tensor in tensors]
        self.trained = [tensor for tensor in tensors if tensor.requires_grad]
        self.fixed = [tensor for tensor in tensors if not tensor.requires_grad]
        make_loss = (
            loss_by_functorch if self.train["style"] == "functorch" else loss_by_func
        )
        self.pure_step = make_step(make_loss(whole), self.train["update"], is_trained)
        # The transform tracks gradients itself; autograd around it would only add a graph.
        whole.requires_grad_(False)
        used = {name for f in (*stages, self.train["update"]) for name in wanted(f)}
        self.value_names = sorted(used - {"output", "weight", "grad", *modules})

    def bind(self) -> None:
        values = {name: self.scope[name] for name in self.value_names}
        self.call, self.args = self.backend.bind(
            self.pure_step, (self.trained, self.fixed, values)
        )

    def bind_step(self) -> None:
        call, args, restructure = self.call, self.args, self.backend.restructure

        def step() -> Any:
            loss, updated = restructure(call(*args))
            for weight, value in zip(self.trained, updated, strict=True):
                weight.data = value
            return loss

        self.step = step

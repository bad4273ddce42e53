"""A pure training step: from weights to the loss and new weights."""

from importlib import import_module
from typing import Any

import torch

from ..core.errors import Skip
from ..core.scope import Formula, Scope, wanted

Autocast = tuple[str, torch.dtype] | None


class WholeLoss(torch.nn.Module):
    """The call and the loss, over every module that is trained."""

    def __init__(self, modules: Scope, stages: list[Formula], autocast: Autocast) -> None:
        super().__init__()
        self.trained = torch.nn.ModuleList(modules.values())
        self.names, self.autocast = list(modules), autocast
        self.stages = [(stage, wanted(stage)) for stage in stages]

    def compute(self, values: Scope) -> object:
        scope = {**values, **dict(zip(self.names, self.trained, strict=True))}
        for stage, names in self.stages:
            scope["output"] = stage(*[scope[name] for name in names])
        return scope["output"]

    def forward(self, values: Scope) -> object:
        if self.autocast is None:
            return self.compute(values)
        with torch.autocast(*self.autocast):
            return self.compute(values)


def stateless_loss(style: str, whole: WholeLoss) -> Formula:
    """It takes the parameters and buffers as one list, and the values."""
    if style == "func":
        names = [name for name, _ in (*whole.named_parameters(), *whole.named_buffers())]
        return lambda tensors, values: torch.func.functional_call(
            whole, dict(zip(names, tensors, strict=True)), (values,)
        )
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


class PureStep:
    def __init__(
        self,
        style: str,
        modules: Scope,
        stages: list[Formula],
        update: Formula,
        autocast: Autocast = None,
    ) -> None:
        whole = WholeLoss(modules, stages, autocast)
        tensors = [*whole.parameters(), *whole.buffers()]
        is_trained = [tensor.requires_grad for tensor in tensors]
        self.trained = [tensor for tensor in tensors if tensor.requires_grad]
        self.fixed = [tensor for tensor in tensors if not tensor.requires_grad]
        loss, update_names = stateless_loss(style, whole), wanted(update)
        # The transform tracks gradients itself; autograd around it would only add a graph.
        whole.requires_grad_(False)
        used = {name for function in (*stages, update) for name in wanted(function)}
        self.value_names = sorted(used - {"output", "weight", "grad", *modules})

        def loss_of(weights: list[Any], fixed: list[Any], values: Scope) -> Any:
            ours, others = iter(weights), iter(fixed)
            return loss([next(ours if t else others) for t in is_trained], values)

        def step(weights: list[Any], fixed: list[Any], values: Scope) -> object:
            gradients, value = torch.func.grad_and_value(loss_of)(weights, fixed, values)
            pairs = zip(weights, gradients, strict=True)
            scopes = [{**values, "weight": w, "grad": g} for w, g in pairs]
            return value, [update(*[scope[k] for k in update_names]) for scope in scopes]

        self.function = step

    def take(self, loss: torch.Tensor, updated: list[torch.Tensor]) -> torch.Tensor:
        """Keep the weights that the function gave."""
        for weight, value in zip(self.trained, updated, strict=True):
            weight.data = value
        return loss

"""A variant's own copies of the weights and of the inputs."""

from collections.abc import Callable
from typing import Any

import torch

from ..values.copying import Copier
from ..values.trees import Leaves, Tensors, named_state, tensors_in
from .draw import Draw
from .errors import own_work
from .scope import Scope


class Weights:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.modules: Scope = {}  # Others that are trained beside it.
        self.twin: torch.nn.Module | None = None  # Under amp O2, it does the work.
        # Between the baseline's names for tensors and this variant's.
        self.aliases: dict[torch.Tensor, str] = {}
        self.translate: Callable[[Leaves], Leaves] = dict

    def everything(self) -> object:
        """All that the work may change and keep."""
        return [self.model, self.twin, *self.modules.values()]

    def state(self) -> Tensors:
        found = {self.aliases.get(v, k): v for k, v in named_state(self.model).items()}
        for name, module in self.modules.items():
            for key, tensor in named_state(module).items():
                found[f"module {name}.{key}".rstrip(".")] = tensor
        return found if self.twin is None else found | dict(self.twin.named_buffers())


class Inputs:
    @own_work("copy an input")
    def __init__(self, draw: Draw, copier: Copier) -> None:
        kept = draw.scenario.keep_dtype
        self.shared = {k: copier.tree(v, k in kept) for k, v in draw.inputs.items()}
        own = {name: copier.tree(draw.values[name]) for name in draw.changeable}
        self.values = draw.values | own
        self.derived = {k: v for k, v in own.items() if tensors_in(v)}
        self.arguments: Scope = {}  # What the call gets, beside the model.
        self.added: set[str] = set()  # By the variant.
        self.replaced: set[str] = set()  # By inputs of the variant's own.
        self.links: list[tuple[torch.Tensor, torch.Tensor]] = []  # From those, back.
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []  # Each with its leaf.

    def track(self, choices: dict[str, bool], by_default: bool) -> None:
        for name, value in self.shared.items():
            for tensor in tensors_in(value).values():
                is_floating = tensor.is_floating_point() or tensor.is_complex()
                if is_floating and (by_default or name in choices):
                    tensor.requires_grad_(choices.get(name, True))

"""A variant's own copies of the weights and of the inputs."""

from collections.abc import Callable
from typing import Any

import torch

from ..values.copying import Copier
from ..values.trees import Leaves, Tensors, named_state, tensors_in
from .draw import Draw
from .errors import own_work
from .outside import Outside, names_by_value
from .scope import Scope


class Weights:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.modules: Scope = {}  # Others that are trained beside it.
        self.twin: torch.nn.Module | None = None  # Under amp O2, it does the work.
        # Between the baseline's names for tensors and this variant's.
        self.aliases: dict[torch.Tensor, str] = {}
        self.translate: Callable[[Leaves], Leaves] = dict
        self.outside = Outside()
        self.unshaken: list[str] = []  # The baseline's shaken constants that it has no match for.
        self.matched: dict[str, str] = {}  # The baseline's names, where values told them.

    def copies(self) -> list[object]:
        return [self.model, self.twin, *self.modules.values()]

    def everything(self) -> object:
        """All that the work may change and keep."""
        return [*self.copies(), *self.outside.holders()]

    def copied_state(self) -> Tensors:
        found = {self.aliases.get(v, k): v for k, v in named_state(self.model).items()}
        for name, module in self.modules.items():
            for key, tensor in named_state(module).items():
                found[f"module {name}.{key}".rstrip(".")] = tensor
        return found if self.twin is None else found | dict(self.twin.named_buffers())

    def tied_names(self) -> dict[str, str]:
        """For each further name of a tensor, its first."""
        first = {tensor: name for name, tensor in self.copied_state().items()}
        every = named_state(self.model, with_tied=True).items()
        return {name: first[t] for name, t in every if t in first and first[t] != name}

    def outside_state(self) -> Tensors:
        """By the names that the work's own code has for them."""
        if not (found := self.outside.state()):
            return {}
        copied = self.copied_state()
        known, named = set(copied.values()), Tensors()
        for name, tensor in found.items():
            if tensor not in known:
                known.add(tensor)
                named[f"outer.{name}" if name in copied else name] = tensor
        return named

    def state(self) -> Tensors:
        found = self.copied_state() | self.outside_state()
        return {self.matched.get(name, name): tensor for name, tensor in found.items()}

    def outside_names(self) -> list[str]:
        return [self.matched.get(name, name) for name in self.outside_state()]

    def unmatched_in(self, baseline: "Weights") -> Tensors:
        """The baseline's tensors that neither a name nor the variant's `weights` has placed."""
        theirs, placed = baseline.state(), {*self.copied_state(), *self.matched.values()}
        names = theirs if self.translate is dict else baseline.outside_names()
        return {name: theirs[name] for name in names if name not in placed and " " not in name}

    def match(self, baseline: "Weights") -> None:
        """Gives their names to those of ours that have their values."""
        wanted, theirs = self.unmatched_in(baseline), baseline.state()
        own = {k: v for k, v in self.copied_state().items() if k not in theirs}
        strangers = (own if self.translate is dict else {}) | self.outside_state()
        strangers = {k: v for k, v in strangers.items() if k not in self.matched}
        self.matched |= (found := names_by_value(strangers, wanted))
        for name in (strangers.keys() - found.keys()) & set(found.values()):
            self.matched[name] = f"own.{name}"  # Another tensor has taken its name.
        # Such as a detached copy of a weight, or running statistics that are never moved.
        wanted = {name: tensor for name, tensor in wanted.items() if name not in self.state()}
        constants = {str(key): one for key, one in self.outside.constants.items()}
        tensors = {k: one.holder for k, one in constants.items() if torch.is_tensor(one.holder)}
        for key, name in names_by_value(tensors, wanted).items():
            self.outside.keep(constants[key])
            self.matched |= {k: name for k, v in self.outside_state().items() if v is tensors[key]}


class Inputs:
    @own_work("copy an input")
    def __init__(self, draw: Draw, copier: Copier) -> None:
        kept = draw.recipe.keep_dtype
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

"""Giving all sides the weights and inputs of the one that drew them first."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ..core.errors import Refusal
from ..values.kinds import identical, is_plain
from ..values.trees import Tensors, tensors_in
from .changes import by_other_chance, is_by_chance, is_within_rounding, outline_of
from .shelf import Shelf


class Difference(NamedTuple):
    """A first value that this side makes otherwise, and not by chance."""

    owner: str  # The variant, if it is one's own.
    name: str
    ours: str
    theirs: str


def bare_name(path: str) -> str:
    """The same for a weight wherever it is told, as `net.bias` for `['net'].bias`."""
    return re.sub(r"\['([^']+)'\]", r".\1", path).lstrip(".")


def named_tensors(drawn: object) -> Tensors:
    return {bare_name(path): tensor for path, tensor in tensors_in(drawn).items()}


def form_of(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {'nested' if tensor.is_nested else tuple(tensor.shape)}"


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    target = tensor.detach()
    for dim, stride in enumerate(tensor.stride() if is_plain(tensor) else ()):
        if not stride:  # An expanded dimension has one place to write to.
            target, values = target.narrow(dim, 0, 1), values.narrow(dim, 0, 1)
    target.copy_(values)


@dataclass
class Store:
    shelf: Shelf
    takes_more: bool = True
    names: dict[str, str] = field(default_factory=dict)  # The shelf's for weights, by ours.
    differences: list[Difference] = field(default_factory=list)

    def unlike(self, key: object, tensors: Tensors, names: dict[str, str]) -> dict[str, str]:
        """Where to find those that it holds with other values. It takes those that it lacks."""
        known = self.shelf.index(key) if tensors and self.shelf.has(key) else {}
        found, added = {}, {}
        for name, tensor in tensors.items():
            if stored := known.get(names.get(name, name)):
                if not identical(self.shelf.tensor(stored), tensor.cpu()):
                    found[name] = stored
            elif self.takes_more:
                added[names.get(name, name)] = self.shelf.put_tensor(tensor)
        if added:
            self.shelf.put(key, known | added)
        return found

    def share_inputs(self, key: object, drawn: object) -> None:
        tensors = named_tensors(drawn)
        for name, stored in self.unlike(key, tensors, {}).items():
            ours, theirs = tensors[name], self.shelf.tensor(stored)
            if form_of(ours) != form_of(theirs):
                told = f"it is {form_of(ours)} here, and {form_of(theirs)} on the first"
                raise Refusal(f"the sides cannot share {name}: {told}")
            overwrite(ours, theirs)

    def share_weights(
        self, key: object, drawn: object, again: Callable[[], object] | None, owner: str
    ) -> None:
        """A changed buffer or table stays this side's own, as its code may have changed with it."""

        @functools.cache
        def other_draw() -> Tensors:
            assert again
            with by_other_chance():
                return named_tensors(again())

        tensors = named_tensors(drawn)
        names = {bare_name(ours): bare_name(theirs) for ours, theirs in self.names.items()}
        for name, stored in self.unlike(key, tensors, names).items():
            ours, theirs = tensors[name], self.shelf.tensor(stored)
            if form_of(ours) != form_of(theirs):
                continue
            is_changed = bool(again) and not (
                is_within_rounding(ours, theirs)
                or is_by_chance(ours, theirs, other_draw().get(name, ours))
            )
            if is_changed:
                self.differences.append(Difference(owner, name, *map(outline_of, (ours, theirs))))
            if not is_changed or isinstance(ours, torch.nn.Parameter):
                overwrite(ours, theirs)

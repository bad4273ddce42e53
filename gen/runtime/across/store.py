"""Giving all sides the weights and inputs of the one that drew them first."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..core.errors import Refusal
from ..values.kinds import identical, is_plain
from ..values.trees import Tensors, tensors_in
from .changes import by_other_chance, is_by_chance, is_within_rounding, outline_of
from .shelf import Shelf


class Difference(NamedTuple):
    """A first value that this side makes otherwise."""

    owner: str  # The variant, if it is one's own.
    name: str
    ours: str
    theirs: str
    # If chance can explain it here, its name on the shelf. The first side must have drawn it too.
    drawn_as: str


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
    # By owner and kind, the case's first weights and what draws them again.
    firsts: dict[object, tuple[Tensors, Callable[[], Tensors]]] = field(default_factory=dict)

    def begin_case(self, names: dict[str, str]) -> None:
        self.names, self.differences, self.firsts = names, [], {}

    def shelf_names(self) -> dict[str, str]:
        return {bare_name(ours): bare_name(theirs) for ours, theirs in self.names.items()}

    def drawn_names(self) -> list[str]:
        """On the shelf, of the weights that are random, and not loaded or worked out."""
        found, names = [], self.shelf_names()
        for tensors, again in self.firsts.values():
            other = again()
            found += [names.get(k, k) for k, t in tensors.items() if not identical(t, other.get(k))]
        return found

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
        self, key: Any, drawn: object, again: Callable[[], object] | None, owner: str
    ) -> None:
        """A changed buffer or table stays this side's own, as its code may have changed with it."""

        def other_draw() -> Tensors:
            assert again
            with by_other_chance():
                return named_tensors(again())

        tensors = named_tensors(drawn)
        names, other = self.shelf_names(), functools.cache(other_draw)
        if again and tensors:
            self.firsts.setdefault((owner, key[0]), (tensors, other_draw))
        for name, stored in self.unlike(key, tensors, names).items():
            ours, theirs = tensors[name], self.shelf.tensor(stored)
            if form_of(ours) != form_of(theirs):
                continue
            is_changed = bool(again) and not is_within_rounding(ours, theirs)
            if is_changed:
                is_changed = not is_by_chance(ours, theirs, other().get(name, ours))
                told = (
                    outline_of(ours),
                    outline_of(theirs),
                    "" if is_changed else names.get(name, name),
                )
                self.differences.append(Difference(owner, name, *told))
            if not is_changed or isinstance(ours, torch.nn.Parameter):
                overwrite(ours, theirs)

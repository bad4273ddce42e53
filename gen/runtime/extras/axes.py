"""Axes: which dimensions a param sizes, found by building the tensors at another value of it."""

import contextlib
import copy
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from ..core.devices import saved_random_state, seed_all
from ..core.draw import SHARED_SCOPE, Draw, is_same_tree
from ..core.errors import FAILURES, Refusal, Skip
from ..core.scope import Formula, Scope, evaluate, wanted
from ..values.trees import Tensors, tensors_in, walk

Dims = tuple[int, ...]
Reshaper = Callable[[str, torch.Tensor, Dims], torch.Tensor]  # With the tensor's path.


def dims_sized(one: torch.Tensor, other: torch.Tensor, size: int) -> Dims | None:
    """Those in which `other` has this size and `one` has not. None if they differ otherwise."""
    if one.dim() != other.dim():
        return None
    dims = tuple(dim for dim in range(one.dim()) if one.shape[dim] != other.shape[dim])
    return dims if all(other.shape[dim] == size for dim in dims) else None


def window_along(tensor: torch.Tensor, dims: Dims, start: int, stop: int) -> torch.Tensor:
    for dim in dims:
        tensor = tensor.narrow(dim, start, stop - start)
    return tensor


def sizes_near(own: int) -> list[int]:
    return [
        size for size in dict.fromkeys([own - 1, own // 2, 2, own + 1, 2 * own]) if 0 < size != own
    ]


def is_or_has_module(value: object) -> bool:
    return any(isinstance(item, torch.nn.Module) for _, item, _ in walk(value, with_atoms=False))


def named_in(draw: Draw) -> Scope:
    """Those that may follow an axis. A config or a tokenizer would be slow to go through."""
    own, kinds = {*draw.changeable, *draw.item_names}, (int, float, tuple, range)
    values = {k: v for k, v in draw.values.items() if k in own or isinstance(v, kinds)}
    return {k: v for k, v in (values | draw.inputs).items() if not is_or_has_module(v)}


def tensors_of_draw(draw: Draw) -> Tensors:
    return {
        k: t for name, value in named_in(draw).items() for k, t in tensors_in(value, name).items()
    }


class Axis:
    def __init__(self, name: str, draw: Draw, followers: dict[str, Formula] | None = None) -> None:
        """`followers` make the inputs that are computed from others."""
        self.name, self.first, self.followers = name, draw, followers or {}
        self.derived: dict[int, Scope] = {}
        self.dims: dict[str, Dims] = {}  # By each tensor's path.
        self.uncut: list[str] = []  # The names of what changes with it in any other way.
        if type(own := draw.values[name]) is not int:
            raise Refusal(f"{name} is {own!r:.40}, and an axis is a param that gives a size")
        for size in sizes_near(own):
            with contextlib.suppress(*FAILURES):
                self.find(self.drawn_at(size), size)
            if self.dims or self.uncut:
                break
        if not (self.dims or self.uncut):
            hint = f"write it in a shape, as in `x: [2, {name}, 8]`, or cut data by it, as in `[:, :{name}]`"
            raise Refusal(f"no input has the axis {name}; {hint}")

    def find(self, other: Draw, size: int) -> None:
        theirs, own = named_in(other), self.first.values[self.name]
        for name, value in named_in(self.first).items():
            ours, others = tensors_in(value, name), tensors_in(theirs.get(name), name)
            found = {k: dims_sized(t, others.get(k, t), size) for k, t in ours.items()}
            # Data may be shorter than the param allows, but nothing is longer.
            is_merged = any(
                d is None or any(ours[k].shape[i] > own for i in d) for k, d in found.items()
            )
            if is_merged or ours.keys() != others.keys():
                self.uncut.append(name)
            elif ours:
                self.dims |= {path: dims for path, dims in found.items() if dims}
            elif name != self.name and isinstance(value, (int, float, list, tuple, range)):
                self.uncut += [] if is_same_tree(value, theirs.get(name)) else [name]

    def check_cuts(self, taken: Iterable[str]) -> None:
        """A number that follows the axis is worked out again, but nothing else can be."""
        given = self.first.given()
        for name in set(taken) & set(self.uncut) & given.keys() - self.followers.keys():
            if not isinstance(given[name], (int, float)):
                hint = "give it a dimension of just that size, and reshape it in `call`"
                raise Refusal(f"the axis {self.name} is ambiguous in the input {name}; {hint}")
        if not self.dims:
            raise Refusal(f"no input has a dimension of just the size {self.name}")

    def size_in(self, draw: Draw) -> int:
        path, dims = next(iter(self.dims.items()))
        return tensors_of_draw(draw)[path].shape[dims[0]]

    def drawn_at(self, size: int, offset: int = 0) -> Draw:
        """With the same weights."""
        first, params, restore = self.first, {self.name: size}, saved_random_state()
        try:
            if size not in self.derived:
                if not (case := first.case_with(first.values | params)).is_kept():
                    raise Skip(f"`where` leaves out {self.name}={size}")
                takes_it = first.item_names or self.name in wanted_by(case.scenario.let)
                made = case.derive() if takes_it else params
                self.derived[size] = {k: v for k, v in made.items() if not is_or_has_module(v)}
            values, title = first.values | self.derived[size], f"{first.title}; {params}"
            return replace(first, values=values, title=title).reseeded(offset)
        finally:
            restore()

    def mapped(self, draw: Draw, reshape: Reshaper, is_a_case: bool = True) -> Draw:
        """With other tensors in place of those that have the axis. A case has its own `let`."""
        tensors = tensors_of_draw(draw)
        made = {id(tensors[k]): reshape(k, tensors[k].detach(), d) for k, d in self.dims.items()}
        for path in self.dims:
            made[id(tensors[path])].requires_grad_(tensors[path].requires_grad)
        changed = {
            name: copy.deepcopy(value, {id(t): made.get(id(t), t) for t in held.values()})
            for name, value in named_in(draw).items()
            if (held := tensors_in(value, name)).keys() & self.dims.keys()
        }
        path, dims = next(iter(self.dims.items()))
        if (size := made[id(tensors[path])].shape[dims[0]]) != self.size_in(draw):
            changed[self.name] = size
            if is_a_case and (self.uncut or callable(self.first.case_with({}).scenario.where)):
                fitting = named_in(self.drawn_at(size))
                changed |= {name: fitting[name] for name in self.uncut}
        inputs = {name: changed.pop(name, value) for name, value in draw.inputs.items()}
        return replace(draw, values=draw.values | changed, inputs=inputs)

    def cut(self, draw: Draw, start: int, stop: int) -> Draw:
        def window(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            return window_along(tensor, dims, start, stop).clone()

        return self.mapped(draw, window)

    def followed(self, draw: Draw, stale: Iterable[str] = (), changed: str = "") -> Draw:
        """Computes again the inputs that follow from others: those without the axis, the stale
        ones, and those over the input that was changed."""
        inputs, sources = dict(draw.inputs), {changed}
        for name, make in self.followers.items():
            has_axis = bool(tensors_in(inputs[name], name).keys() & self.dims.keys())
            is_over = bool(sources & set(wanted(make)))
            if name != changed and (is_over or name in stale or not has_axis):
                seed_all(self.first.seed)  # One that is random is then the same in each call.
                made, old = evaluate(make, SHARED_SCOPE | draw.values | inputs), inputs[name]
                inputs[name] = made.to(old.dtype) if torch.is_tensor(old) else made
                sources |= {name} if is_over else set()
        return replace(draw, inputs=inputs)


def wanted_by(formula: object) -> Iterable[str]:
    return wanted(formula) if callable(formula) else ()

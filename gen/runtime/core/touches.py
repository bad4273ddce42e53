"""Watching one call for the tensors and modules that it was not given."""

import contextlib
import itertools
import sys
import time
import traceback
import types
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..values.kinds import is_plain, kind_of
from ..values.snapshot import Snapshot
from ..values.trees import tensors_in
from .errors import is_users

Holder = torch.Tensor | torch.nn.Module


def widen_in_place(holder: Holder) -> None:
    """For a referee. The holder's snapshot undoes it."""
    for tensor in tensors_in(holder).values():
        if is_plain(tensor) and tensor.is_floating_point() and tensor.element_size() > 1:
            with torch.inference_mode(tensor.is_inference()):
                tensor.grad = None
                tensor.data = tensor.detach().double()


class Touched:
    """A tensor or a module, and how it was before."""

    def __init__(self, holder: Holder, name: str) -> None:
        self.holder, self.name, self.before = holder, name, Snapshot(holder)
        leaves = (tensor for tensor in tensors_in(holder).values() if tensor.is_leaf)
        self.gradients = [(tensor, tensor.grad) for tensor in leaves]

    @property
    def is_weight(self) -> bool:
        holder = self.holder
        return isinstance(holder, (torch.nn.Module, torch.nn.Parameter)) or holder.requires_grad

    def put_back(self) -> None:
        self.before.restore()
        for tensor, gradient in self.gradients:
            tensor.grad = gradient


def holds(module: object, part: Holder) -> bool:
    if not isinstance(module, torch.nn.Module):
        return False
    parts = itertools.chain(module.modules(), module.parameters(), module.buffers())
    return any(one is part for one in parts)


def as_the_user_knows_it(part: Holder, frames: list[types.FrameType]) -> tuple[Holder, str]:
    """The outermost running module that holds it, or else itself; and its name in their code."""
    owners = (frame.f_locals.get("self") for frame in reversed(frames))
    holder: Any = next((owner for owner in owners if holds(owner, part)), part)
    for frame in reversed(frames):
        if is_users(frame, frame.f_lineno):
            for name, value in itertools.chain(frame.f_locals.items(), frame.f_globals.items()):
                if value is holder and name != "self" and name.isidentifier():
                    return holder, name
    return holder, type(holder).__name__


def graph_leaves(output: object) -> Iterator[torch.Tensor]:
    """Those that a backward would reach, also through code that torch does not see."""
    seen, waiting = set(), [tensor.grad_fn for tensor in tensors_in(output).values()]
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            yield from [node.variable] if hasattr(node, "variable") else []
            waiting += [following for following, _ in node.next_functions]


class TouchWatch(TorchFunctionMode):
    def __init__(self, widens: bool) -> None:
        self.widens = widens
        self.touched: list[Touched] = []  # In the order of their first use.
        self.given: set[int] = set()  # The homes of what the work was given, or has made.
        self.known: set[int] = set()  # The ids of what was touched, and of all that it holds.
        self.held: list[Holder] = []  # So that nothing else takes their ids.
        self.is_paused, self.own_seconds = False, 0.0

    def give(self, value: object) -> None:
        for tensor in tensors_in(value).values():
            self.give_tensor(tensor)

    def give_tensor(self, tensor: torch.Tensor) -> None:
        with contextlib.suppress(Exception):  # Those of torch.func have no storage.
            self.given.add(kind_of(tensor).home(tensor))

    def is_new(self, tensor: torch.Tensor) -> bool:
        return (
            id(tensor) not in self.known
            and bool(tensor.numel())
            and not tensor.is_meta
            and kind_of(tensor).home(tensor) not in self.given
        )

    def touch(self, part: Holder) -> None:
        if id(part) in self.known or self.is_paused:
            return
        self.is_paused, began = True, time.perf_counter()
        with contextlib.suppress(Exception):
            if any(self.is_new(t) and t.is_leaf for t in tensors_in(part).values()):
                stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
                frames = list(itertools.takewhile(lambda one: one.f_code is not self.caller, stack))
                self.touched.append(found := Touched(*as_the_user_knows_it(part, frames)))
                self.known.update(map(id, tensors_in(found.holder).values()))
                if self.widens:
                    widen_in_place(found.holder)
            if isinstance(part, torch.nn.Module):
                self.held.append(part)
                self.known.update(map(id, part.modules()))
        self.is_paused = False
        self.own_seconds += time.perf_counter() - began

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling() or self.is_paused:
            return func(*args, **kwargs or {})
        given = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, torch.Tensor)]
        for tensor in given:
            self.touch(tensor)
        output = func(*args, **kwargs or {})
        touched = [tensor for tensor in given if id(tensor) in self.known]
        for leaf in tree_leaves(output):
            if isinstance(leaf, torch.Tensor):
                self.note_made(leaf, touched)
        return output

    def note_made(self, tensor: torch.Tensor, touched: list[torch.Tensor]) -> None:
        """A view of what was touched is known too, but other weights may lie in that memory."""
        with contextlib.suppress(Exception):
            home = kind_of(tensor).home(tensor)
            if any(kind_of(other).home(other) == home for other in touched):
                self.known.add(id(tensor))
                self.held.append(tensor)
            else:
                self.given.add(home)

    def on_module(self, module: torch.nn.Module, args: object) -> None:
        if not torch.compiler.is_compiling():
            self.touch(module)

    @contextlib.contextmanager
    def watching(self, caller: types.CodeType) -> Iterator[None]:
        """`caller` is where the work begins. Its frame would keep its tensors alive."""
        self.caller = caller
        with contextlib.ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # Or it would compile anew, with the watch inside.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            hooks = torch.nn.modules.module
            stack.enter_context(hooks.register_module_forward_pre_hook(self.on_module))
            stack.enter_context(self)
            yield

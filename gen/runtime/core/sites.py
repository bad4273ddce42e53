"""Where work is done: in which module, and on which of the user's lines."""

import contextlib
import functools
import linecache
import os
import sys
import types
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .errors import is_specgens, is_users, source_of
from .prepared import Prepared

Modules = dict[str, torch.nn.Module]
OPTIMIZER = "(optimizer)"  # In place of a module's path, or of a file.
OPTIMIZER_FILE = torch.optim.Optimizer.__init__.__code__.co_filename


class Site(NamedTuple):
    module: str = ""  # Its path, as named_modules gives it.
    file: str = ""
    number: int = 0  # Of the line.
    is_backward: bool = False

    @property
    def line(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    @property
    def source(self) -> str:
        return source_of(self.file, self.number) if self.number else ""


def modules_of(prepared: Prepared) -> Modules:
    """The model's, and under their own names those that `let` or `train` made."""
    weights, found = prepared.weights, Modules()
    roots = {"": weights.model if weights.twin is None else weights.twin}
    for name, root in (roots | weights.modules | prepared.inputs.derived).items():
        if isinstance(root, torch.nn.Module):
            found |= dict(root.named_modules(prefix=name))
    return found


def common_module(paths: Iterable[str]) -> str:
    """The innermost that holds them all."""
    return ".".join(os.path.commonprefix([path.split(".") for path in paths]))


def nearest_module(path: str, known: Container[str]) -> str:
    """Itself, or the innermost around it that is among the known."""
    while path and path not in known:
        path = path.rpartition(".")[0]
    return path


@contextlib.contextmanager
def intercepted(modules: Modules, around: Callable[..., Any]) -> Iterator[None]:
    """Each call goes to around(path, call, args, kwargs). Hooks would turn fast paths off."""

    def wrap(path: str, call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: around(path, call, args, kwargs)

    with contextlib.ExitStack() as stack:
        for path, module in modules.items():
            if "_call_impl" not in vars(module):
                stack.callback(vars(module).pop, "_call_impl")
                vars(module)["_call_impl"] = wrap(path, module._call_impl)
        yield


@functools.cache
def is_in_torch(file: str) -> bool:
    return file.startswith((os.path.dirname(torch.__file__) + os.sep, "<"))


def callers() -> tuple[tuple[str, int], tuple[str, int]]:
    """The innermost line of the user's own code, and of any code but torch's and ours."""
    frame: types.FrameType | None = sys._getframe()
    outside = ("", 0)
    while frame and frame.f_code not in WORK_BEGINS:
        here = frame.f_code.co_filename, frame.f_lineno
        if here[0] == OPTIMIZER_FILE:
            return (OPTIMIZER, 0), outside
        if is_users(frame, frame.f_lineno) and not is_in_torch(here[0]):
            return here, outside if outside[0] else here
        if not (outside[0] or is_in_torch(here[0]) or is_specgens(frame, here[1])):
            outside = here
        frame = frame.f_back
    return ("", 0), outside


WORK_BEGINS = {Prepared.run.__code__, Prepared.forward.__code__, Prepared.load_inputs.__code__}


class BackwardSites:
    """Gives a node of the backward the site of the forward that made it."""

    def __init__(self) -> None:
        self.sites: dict[int, Site] = {}

    def note(self, site: Site) -> None:
        """Inside an operator, whose node has just been made."""
        self.sites.setdefault(torch._C._autograd._get_sequence_nr() - 1, site)

    def current(self) -> Site | None:
        if (node := torch._C._current_autograd_node()) is None:
            return None
        return self.sites.get(node._sequence_nr(), Site())._replace(is_backward=True)

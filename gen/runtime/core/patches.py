"""A variant's patches to model code. They hold for it alone, or it would be held against itself."""

import contextlib
import sys
from collections.abc import Iterator

import torch

from .scope import Scope

PATCHES = "patches"  # Among a variant's switches.
Attributes = dict[tuple[object, str], object]  # By their holder and name.
ABSENT = object()


def model_code() -> dict[object, Scope]:
    """The namespaces of torch, of every class of module, and of the files that define those."""
    classes, waiting = set[type](), list[type]([torch.nn.Module])
    while waiting:
        classes.add(kind := waiting.pop())
        waiting += set(kind.__subclasses__()) - classes
    files = filter(None, (sys.modules.get(kind.__module__) for kind in classes))
    return {holder: dict(vars(holder)) for holder in {*classes, *files, torch, torch.nn.functional}}


def replace_attributes(wanted: Attributes) -> Attributes:
    """Gives what they were."""
    before = {(holder, name): vars(holder).get(name, ABSENT) for holder, name in wanted}
    for (holder, name), value in wanted.items():
        delattr(holder, name) if value is ABSENT else setattr(holder, name, value)
    return before


@contextlib.contextmanager
def noting_patches(own: Scope) -> Iterator[None]:
    """Moves those that are made inside into `own`."""
    before = model_code()
    try:
        yield
    finally:
        undone: Attributes = {}
        for holder, old in before.items():
            for name, value in vars(holder).items():
                was = old.get(name, ABSENT)
                # Dynamo patches Module.__init__ for itself, once.
                if value is not was and callable(value) and not name.startswith("__"):
                    is_inherited = isinstance(holder, type) and name in dir(holder.__base__)
                    undone |= {(holder, name): was} if callable(was) or is_inherited else {}
        if undone:
            own[PATCHES] = own.get(PATCHES, {}) | replace_attributes(undone)

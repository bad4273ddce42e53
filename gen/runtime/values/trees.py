"""Finding the tensors in nested values."""

import enum
import functools
import types
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch

Leaves = dict[str, Any]  # The user's values, by the path to each.
Tensors = dict[str, torch.Tensor]
ATOMS = {str, bytes, int, float, bool, type(None)}
OPAQUE = (torch.Tensor, type, enum.Enum, types.ModuleType, types.FunctionType)
WRAPPER_NAMES = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def branches(value: object) -> Leaves:
    """What a value holds, by the suffix that reaches it."""
    if isinstance(value, OPAQUE):
        return {}
    if isinstance(value, Mapping):
        return {f"[{id(k) if torch.is_tensor(k) else k!r}]": v for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, types.MethodType):
        return {"": value.__self__}
    if isinstance(value, functools.partial):
        held: Leaves = {"func": value.func, "args": value.args, "keywords": value.keywords}
    elif isinstance(value, torch.nn.Module):
        held = dict(value.named_parameters()) | dict(value.named_buffers())
        for prefix, module in value.named_modules():
            for name, item in vars(module).items():
                if isinstance(item, torch.Tensor):
                    held[f"{prefix}.{name}".lstrip(".")] = item
    elif is_dataclass(value):
        held = {f.name: getattr(value, f.name) for f in fields(value)}
    else:
        held = getattr(value, "__dict__", {})
    return {f".{name}": item for name, item in held.items()}


def walk(
    value: object, path: str = "", above: tuple[int, ...] = (), with_atoms: bool = True
) -> Iterator[tuple[str, Any, bool]]:
    """Every value inside, with its path and whether it is a leaf."""
    if not with_atoms and isinstance(value, (list, tuple, dict)):
        # Spares a vocabulary from being walked word by word.
        if ATOMS.issuperset(map(type, value.values() if isinstance(value, dict) else value)):
            yield path, value, True
            return
    if id(value) not in above:
        held = branches(value)
        yield path, value, not held
        for suffix, item in held.items():
            yield from walk(item, path + suffix, (*above, id(value)), with_atoms)


def leaves(value: object, path: str = "") -> Leaves:
    return {where: item for where, item, is_leaf in walk(value, path) if is_leaf}


def tensors_in(value: object, path: str = "") -> Tensors:
    found = walk(value, path, with_atoms=False)
    return {where: item for where, item, _ in found if isinstance(item, torch.Tensor)}


def unwrapped(name: str) -> str:
    """Without what DDP, torch.compile, FSDP and checkpointing put before a weight's name."""
    *holders, last = name.split(".")
    return ".".join([*(holder for holder in holders if holder not in WRAPPER_NAMES), last])


def named_state(model: object, with_tied: bool = False) -> Tensors:
    """Parameters and buffers, or whatever tensors another callable holds."""
    if isinstance(model, torch.nn.Module):
        parameters = model.named_parameters(remove_duplicate=not with_tied)
        return dict(parameters) | dict(model.named_buffers(remove_duplicate=not with_tied))
    return {path.lstrip("."): tensor for path, tensor in tensors_in(model).items()}

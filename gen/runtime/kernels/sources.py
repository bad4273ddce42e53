"""Which kernels some code can reach, and where their text stands."""

import contextlib
import functools
import inspect
import linecache
import re
import sys
import types
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch

from ..core.errors import source_of

# By which a wrapper, a method, a partial or a custom operator holds its function.
HOLDERS = ("__wrapped__", "__func__", "__self__", "func", "_init_fn", "_backward_fn")


@functools.cache
def triton_part(name: str) -> Any:
    """Only a spec that has kernels needs Triton."""
    return import_module(f"triton.{name}")


def is_tritons(file: str) -> bool:
    return file.startswith(sys.modules["triton"].__path__[0] + "/")


@functools.cache
def first_line_of(function: types.FunctionType) -> int:
    """Of its `def`, below the decorators."""
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if re.match(r"\s*def\s", line))


def quoted_at(file: str, number: int) -> str:
    return f"{source_of(file, number)}: {linecache.getline(file, number).strip()}"


def names_in_code(code: types.CodeType) -> set[str]:
    inner = (one for one in code.co_consts if isinstance(one, types.CodeType))
    return set(code.co_names).union(*map(names_in_code, inner))


def named_by(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is yet to be filled.
            yield cell.cell_contents
    yield from map(function.__globals__.get, names_in_code(function.__code__))


def leads_on_to(value: Any) -> list[object]:
    if isinstance(value, torch.nn.Module):
        return [type(module) for module in value.modules()]
    if isinstance(value, (list, tuple, dict)):
        return list(filter(callable, value.values() if isinstance(value, dict) else value))
    found = [inspect.getattr_static(value, name, None) for name in HOLDERS]
    found = [getattr(value, name, None) for name, held in zip(HOLDERS, found, strict=True) if held]
    if not isinstance(value, (type, types.FunctionType)):
        return [*found, type(value)]
    if str(value.__module__).partition(".")[0] in {"torch", "triton", *sys.stdlib_module_names}:
        return found
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__]
    found += named_by(value)
    for one in found:  # It grows by the modules' members.
        if isinstance(one, types.ModuleType):
            members = map(vars(one).get, names_in_code(value.__code__))
            found += [member for member in members if not any(member is k for k in found)]
    return found


def all_within_reach(roots: list[object]) -> list[Any]:
    """By the names in the code."""
    jit = triton_part("runtime.jit")
    seen, waiting = dict[int, object](), list(roots)
    while waiting:
        if id(value := waiting.pop()) in seen or isinstance(value, types.ModuleType):
            continue
        seen[id(value)] = value
        if issubclass(type(value), jit.KernelInterface):
            waiting.append(vars(value)["fn"])
        else:
            with contextlib.suppress(Exception):
                waiting += leads_on_to(value)
    return list(seen.values())


def kernels_within_reach(roots: list[object]) -> list[Any]:
    """And their helpers."""
    kind = triton_part("runtime.jit").JITFunction
    found = (one for one in all_within_reach(roots) if issubclass(type(one), kind))
    return [one for one in found if not is_tritons(file_of_kernel(one))]


def backward_kernels(roots: list[object]) -> list[Any]:
    classes = (one for one in all_within_reach(roots) if issubclass(type(one), type))
    own = [one.backward for one in classes if issubclass(one, torch.autograd.Function)]
    return kernels_within_reach(own)


def titles_of(kernels: list[Any]) -> tuple[str, ...]:
    """Two variants' files may use the same names."""
    places = ((one.fn, source_of(file_of_kernel(one), first_line_of(one.fn))) for one in kernels)
    return tuple(sorted(f"{function.__name__} of {source}" for function, source in places))


def file_of_kernel(kernel: Any) -> str:
    return str(kernel.fn.__code__.co_filename)

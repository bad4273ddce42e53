"""Running one launch in Triton's interpreter."""

import ast
import contextlib
import functools
import itertools
import traceback
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..core.errors import Refusal, Skip
from .addresses import LaunchMemory
from .compiling import patched_with
from .gaps import (
    KERNEL_HELPERS,
    AsCompiled,
    checked_accesses,
    handle_of,
    kernel_semantic,
    language_patches,
)
from .sources import file_of_kernel, first_line_of, is_tritons, quoted_at, triton_part

LAUNCH_SPACE = "triton_kernel"  # Of the operators that stand for launches.


@functools.cache
def interpreted_code(source: str, file: str, first_line: int) -> types.CodeType:
    definition: Any = ast.parse(source).body[0]
    definition.body = [AsCompiled().visit(statement) for statement in definition.body]
    definition.args.defaults = []
    tree = ast.fix_missing_locations(ast.Module([definition], []))
    made = compile(ast.increment_lineno(tree, first_line - 1), file, "exec", dont_inherit=True)
    return [one for one in made.co_consts if isinstance(one, types.CodeType)][-1]


def told_in_kernel(error: Exception) -> Exception:
    """At the kernel's own line. Since it compiles, what else goes wrong is the interpreter's."""
    steps = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if KERNEL_HELPERS.keys() <= frame.f_globals.keys()
    ]
    line = "".join([f"\n{quoted_at(*step)}" for step in steps if not is_tritons(step[0])][-1:])
    if isinstance(error, (Refusal, Skip)):
        return type(error)(f"{error}{line}")
    if isinstance(error, AssertionError):
        return Refusal(
            f"an assertion or assumption fails{f': {error}' if str(error) else ''}{line}"
        )
    return Skip(f"Triton's interpreter cannot run it ({error!r:.200}), so this needs a GPU{line}")


@functools.cache
def launch_operator(name: str) -> tuple[Any, object]:
    """It does nothing, but shows a launch to all that watch operators. With its library."""
    library = torch.library.Library(LAUNCH_SPACE, "FRAGMENT")
    if not hasattr(getattr(torch.ops, LAUNCH_SPACE), name):
        library.define(f"{name}(Tensor[] read, Tensor(a!)[] written) -> ()")
        library.impl(name, lambda read, written: None, "CompositeExplicitAutograd")
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return getattr(getattr(torch.ops, LAUNCH_SPACE), name), library


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction(), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # numpy's, for each infinity.
        yield


@dataclass
class InterpretedLaunch:
    kernel: Any
    memory: LaunchMemory
    called: set[str]  # It adds the helpers that ran.
    functions: dict[object, types.FunctionType] = field(default_factory=dict)

    def function_of(self, kernel: Any) -> types.FunctionType:
        """With the names around it, so that one in a variant's own code finds its helpers."""
        if (plain := kernel.fn) not in self.functions:
            code = interpreted_code(kernel.src, file_of_kernel(kernel), first_line_of(plain))
            scope = kernel.get_capture_scope() | KERNEL_HELPERS
            self.functions[plain] = types.FunctionType(code, scope, None, plain.__defaults__)
            self.called.add(plain.__name__)
        return self.functions[plain]

    def argument(self, name: str, value: Any, annotation: str = "") -> Any:
        language, jit = triton_part("language"), triton_part("runtime.jit")
        if isinstance(value, tuple):
            made = [self.argument(f"{name}[{index}]", one) for index, one in enumerate(value)]
            return type(value)(*made) if hasattr(value, "_fields") else tuple(made)
        if hasattr(value, "block_shape"):
            found = triton_part("runtime.interpreter")._implicit_cvt(value)
            found.handle.base = self.argument(name, value.base).handle
            return found
        if not (isinstance(value, (int, float)) or hasattr(value, "data_ptr")):
            return value
        dtype = language.str_to_ty(annotation or jit.mangle_type(value), None)
        if isinstance(value, (int, float)):
            return kernel_semantic().scalar_constant(value, dtype)
        address = self.memory.pointer_to(name, getattr(value, "base", value))
        return language.tensor(
            handle_of(import_module("numpy").array([address], "uint64"), dtype), dtype
        )

    def interpret(self, grid: tuple[int, ...], named: dict[str, Any]) -> None:
        builder, kind = (
            triton_part("runtime.interpreter").interpreter_builder,
            triton_part("runtime.jit").JITFunction,
        )
        calls = {
            (kind, "__call__"): lambda one, *args, **given: self.function_of(one)(*args, **given),
            (kind, "__get__"): lambda one, held, _: (  # As in x.sum().
                one if held is None else functools.partial(one, held)
            ),
        }
        with patched_with(language_patches()[0] | checked_accesses(self.memory) | calls):
            for one in self.kernel.params:
                if not one.is_constexpr:
                    named[one.name] = self.argument(one.name, named[one.name], one.annotation_type)
            builder.set_grid_dim(*(sizes := [*map(int, grid), 1, 1][:3]))
            for place in itertools.product(*map(range, sizes)):
                builder.set_grid_idx(*place)
                self.kernel(**named)

    def announce(self) -> None:
        """From a frame at the kernel's own line, which is then the operator's."""
        kernel, given = self.kernel, self.memory.arguments
        tensors = [[one.tensor for one in given if one.is_written == way] for way in (False, True)]
        operator = functools.partial(launch_operator(kernel.fn.__name__)[0], *tensors)
        place: Any = {
            "co_filename": file_of_kernel(kernel),
            "co_firstlineno": first_line_of(kernel.fn),
        }
        if given:
            types.FunctionType((lambda call: call()).__code__.replace(**place), {})(operator)

    def run(self, grid: Any, args: Any, kwargs: Any) -> None:
        known = {name: kwargs[name] for name in kwargs.keys() & self.kernel.arg_names}
        (bound := self.kernel.signature.bind(*args, **known)).apply_defaults()
        sizes = grid(dict(bound.arguments)) if callable(grid) else grid
        try:
            with unwatched():
                self.interpret(sizes, dict(bound.arguments))
        except Exception as error:
            raise told_in_kernel(error) from None
        self.announce()

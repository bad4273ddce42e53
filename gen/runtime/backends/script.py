"""The script backend: torch.jit.script."""

import ast
import builtins
import inspect
import textwrap
import typing
from typing import Any

import torch

from ..core.backend import Bound
from ..core.errors import Refusal
from ..core.scope import Formula, Scope, wanted
from .building import BuildingBackend, CallWith, GraphFacts
from .jit import describe_jit, require_jit


def script_type(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return "int"
    inferred = torch._C._jit_try_infer_type(value)
    if not inferred.success():
        raise Refusal(
            f"TorchScript has no type for this {type(value).__name__}; the items of a list or dict must be alike"
        )
    return str(inferred.type().annotation_str).replace("NoneType", "Optional[Tensor]")


class ScriptBackend(BuildingBackend):
    name = "script"

    def script_call(self, function: Any, held: Scope, types: dict[str, str]) -> Any:
        """TorchScript needs modules as attributes and types on arguments, so the call becomes a method."""
        modules = {k: v for k, v in held.items() if isinstance(v, torch.nn.Module)}
        # A class of its own, since TorchScript keeps methods by class.
        holder = type("Call", (torch.nn.Module,), {})()
        for name, module in modules.items():
            holder.add_module(f"_{name}", module)
        scripted = require_jit("script")(holder, **self.options())
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        lines = [f"{name} = self._{name}" for name in modules]
        lines += "\n".join(map(ast.unparse, definition.body)).split("\n")
        signature = ", ".join(["self", *(f"{name}: {kind}" for name, kind in types.items())])
        source = "\n    ".join([f"def forward({signature}):", *lines]) + "\n"
        closure = inspect.getclosurevars(function).nonlocals
        names = function.__globals__ | closure | held
        scripted._c._define(
            scripted._concrete_type,
            source,
            torch._jit_internal.createResolutionCallbackFromEnv(Environment(names)),
        )
        return scripted

    def wrap_call(self, function: Formula, named: Scope) -> Bound:
        if not inspect.isfunction(function):
            self.current = self.once(
                None, lambda: require_jit("script")(function, **self.options())
            )
            return self.current, tuple(named.values())
        named = dict(zip(wanted(function), named.values(), strict=False))
        held = {k: v for k, v in named.items() if callable(v)}
        passed = {k: v for k, v in named.items() if k not in held}
        types = {name: script_type(value) for name, value in passed.items()}
        self.current = self.once(repr(types), lambda: self.script_call(function, held, types))
        return self.current, tuple(passed.values())

    def wrap_model(self, model: Any, call_with: CallWith) -> Any:
        if not self.built:
            self.calls_to(model, call_with)
        self.current = self.once(None, lambda: require_jit("script")(model, **self.options()))
        return self.current

    def graph(self) -> GraphFacts:
        return describe_jit(str(self.current.inlined_graph))


class Environment:
    """Where TorchScript looks up the names in the call."""

    def __init__(self, names: Scope) -> None:
        self.names = (
            vars(builtins) | vars(typing) | {"Tensor": torch.Tensor, "Device": torch.device} | names
        )

    def __getattr__(self, name: str) -> Any:
        return self.names.get(name)

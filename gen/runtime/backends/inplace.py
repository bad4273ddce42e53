"""Rewriting an FX graph to reuse its dead intermediates."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node, Tracer
from torch.nn import functional

from ..values.kinds import bits_of
from ..values.trees import tensors_in

TAKE_OUT = {
    name: getattr(torch, name)
    for name in (
        "abs add ceil clamp cos div erf exp expm1 floor log log1p maximum minimum mul"
        " neg pow reciprocal rsqrt sigmoid sin sqrt square sub tanh"
    ).split()
} | {"truediv": torch.div, "gelu": functional.gelu}
TAKE_INPLACE = {
    name: getattr(functional, name)
    for name in "celu elu hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu silu".split()
}
# Modules to trace through, so that their functional calls show.
PLAIN_MODULES = tuple(
    getattr(torch.nn, name)
    for name in (
        "CELU ELU GELU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU Linear Mish"
        " ReLU ReLU6 SELU SiLU Sigmoid Tanh"
    ).split()
)
METADATA = {"shape", "size", "dim", "ndim", "dtype", "device", "numel"}


class PlainTracer(Tracer):
    def is_leaf_module(self, m: torch.nn.Module, module_qualified_name: str) -> bool:
        is_leaf = super().is_leaf_module(m, module_qualified_name)
        return is_leaf and type(m) not in PLAIN_MODULES


def name_of(node: Node) -> str:
    name = node.args[1] if node.target is getattr else node.target
    return str(getattr(name, "__name__", name))


def functional_form(node: Node) -> Any:
    """The function that an operator, a method or a torch function stands for."""
    name = name_of(node)
    spellings = [getattr(home, name, None) for home in (operator, torch, functional)]
    if node.op == "call_method" or (node.op == "call_function" and node.target in spellings):
        return (TAKE_OUT | TAKE_INPLACE).get(name)
    return None


def storages_of(value: object) -> set[int]:
    tensors = tensors_in(value).values()
    return {t.untyped_storage()._cdata if t.layout == torch.strided else id(t) for t in tensors}


def form_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_conj()


def is_torchs(node: Node) -> bool:
    """Other code could keep what it is given, or return what it has kept."""
    home = getattr(node.target, "__module__", None) or ""
    return node.op != "call_function" or home.startswith(("torch", "_operator", "builtins"))


class Rehearsal(Interpreter):
    """Runs the graph and keeps every value, which shows what really shares memory."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.kept = storages_of(module)  # Never to be overwritten.
        self.last_reader: dict[int, Node] = {}
        self.candidates: list[tuple[Node, Any, Node]] = []

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        read = storages_of([self.env[operand] for operand in node.all_input_nodes])
        if name_of(node) not in METADATA:
            self.last_reader |= dict.fromkeys(read, node)
        if node.op in ("placeholder", "get_attr", "output") or not is_torchs(node):
            self.kept |= read | storages_of(value)
        function = functional_form(node)
        if function and isinstance(value, torch.Tensor) and not read & storages_of(value):
            operands = node.all_input_nodes
            if function in TAKE_INPLACE.values():
                operands = operands[:1]
            self.candidates += [
                (node, function, o) for o in operands if self.fits(node, function, o, value)
            ]
        return value

    def fits(self, node: Node, function: Any, operand: Node, result: torch.Tensor) -> bool:
        """Whether writing the result over this operand gives the very same result."""
        target = self.env[operand]
        if (
            not isinstance(target, torch.Tensor)
            or result.layout != torch.strided
            or target.layout != torch.strided
        ):
            return False
        if form_of(target) != form_of(result) or result.is_quantized:
            return False
        scratch, values = target.clone(), {}
        for other in node.all_input_nodes:
            value = values[other] = self.env[other]
            if storages_of(value) & storages_of(target):
                is_same = isinstance(value, torch.Tensor) and form_of(value) == form_of(target)
                if not is_same or value.data_ptr() != target.data_ptr():
                    return False
                values[other] = scratch
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        try:
            function(*args, **{**kwargs, **destination(function, scratch)})
        except (RuntimeError, TypeError):
            return False
        return torch.equal(bits_of(result), bits_of(scratch))


def destination(function: Any, target: Any) -> dict[str, Any]:
    return {"inplace": True} if function in TAKE_INPLACE.values() else {"out": target}


def reuse_intermediates(module: GraphModule, inputs: Sequence[Any]) -> None:
    """Valid for inputs with these shapes, strides and dtypes, and without autograd."""
    rehearsal = Rehearsal(module)
    rehearsal.run(*inputs)
    sees_offsets = any(
        name_of(n).startswith(("as_strided", "storage_offset")) for n in module.graph.nodes
    )
    rewritten = set()
    for node, function, operand in rehearsal.candidates:
        target = rehearsal.env[operand]
        (storage,) = storages_of(target)
        is_dead = storage not in rehearsal.kept and rehearsal.last_reader[storage] is node
        if is_dead and node not in rewritten and not (sees_offsets and target.storage_offset()):
            node.op, node.target = "call_function", function
            node.kwargs = {**node.kwargs, **destination(function, operand)}
            rewritten.add(node)
    module.graph.lint()
    module.recompile()


def traced_in_place(module: torch.nn.Module, inputs: Sequence[Any], inplace: bool) -> GraphModule:
    """For a repro, which has a module of its own to trace."""
    traced = GraphModule(module, PlainTracer().trace(module))
    if inplace:
        reuse_intermediates(traced, copy.deepcopy(inputs))
    return traced

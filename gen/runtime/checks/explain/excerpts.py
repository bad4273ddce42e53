"""Calls that were seen, as a graph that can run without the model."""

import operator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from ...core.sites import Site, callers
from ...values.signatures import tensors_among


def does_work(func: Any, output: object) -> bool:
    """Otherwise it gave a size or a number, which later calls hold as a constant."""
    is_write = func.__name__ == "__setitem__" or getattr(func, "_schema", None) is not None
    return is_write or bool(tensors_among(output))


class Excerpt:
    def __init__(self) -> None:
        self.graph, self.inputs = torch.fx.Graph(), list[torch.Tensor]()
        self.nodes: dict[int, tuple[torch.fx.Node, torch.Tensor]] = {}  # The id stays its own.
        self.made: list[torch.fx.Node] = []

    def knows(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.nodes

    def node_for(self, value: object) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if not self.knows(value):
            first = next((n for n in self.graph.nodes if n.op != "placeholder"), None)
            with self.graph.inserting_before(first or self.graph._root):
                self.nodes[id(value)] = self.graph.placeholder(f"x{len(self.inputs)}"), value
            self.inputs.append(value.detach().clone())
        return self.nodes[id(value)][0]

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Runs it, and notes it."""
        given = tree_map(self.node_for, (tuple(args), dict(kwargs)))
        output, name = func(*args, **kwargs), func.__name__
        if not does_work(func, output):
            return output
        if name == "__get__":
            node = self.graph.call_function(getattr, (given[0][0], func.__self__.__name__))
        elif getattr(torch.Tensor, name, None) is func:
            node = self.graph.call_method(name, *given)
        else:
            node = self.graph.call_function(func, *given)
        for index, part in enumerate(output if isinstance(output, (list, tuple)) else [output]):
            if isinstance(part, torch.Tensor):
                is_whole = part is output
                own = (
                    node if is_whole else self.graph.call_function(operator.getitem, (node, index))
                )
                self.nodes[id(part)] = own, part
                self.made.append(own)
        return output

    def module(self, outputs: Any) -> torch.fx.GraphModule:
        self.graph.output(outputs)
        return torch.fx.GraphModule(torch.nn.Module(), self.graph)


class CallWindow(TorchFunctionMode):
    """Notes the site of each of torch's functions that is called, and makes an excerpt of some."""

    def __init__(self, start: int = 0, stop: int = 0) -> None:
        self.taken, self.excerpt = range(start, stop), Excerpt()
        self.calls: list[tuple[str, Site]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if len(self.calls) in self.taken:
            output = self.excerpt.call(func, args, kwargs or {})
        else:
            output = func(*args, **kwargs or {})
        if does_work(func, output):
            self.calls.append((func.__name__.strip("_"), Site("", *callers()[0])))
        return output

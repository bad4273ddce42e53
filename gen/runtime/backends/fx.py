"""The fx backend: symbolic tracing, and on request the in-place rewrite."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..core.errors import Refusal, Skip
from .building import GraphFacts
from .flat import Assemble, FlatBackend, FlatModule, FlatTensors
from .inplace import PlainTracer, reuse_intermediates


class FlatTracer(PlainTracer):
    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        root: Any = self.root
        names = ("".join(c if c.isalnum() else "_" for c in path) for path in root.inputs)
        proxies = [
            self.create_proxy("placeholder", f"{name}_{i}", (), {}) for i, name in enumerate(names)
        ]
        return FlatModule.structured, [root, *proxies]


class FxBackend(FlatBackend):
    name = "fx"

    def is_in_place(self) -> bool:
        options = self.options()
        if strangers := options.keys() - {"inplace"}:
            raise Refusal(f"fx has no option {min(strangers)}; its one option is inplace")
        return bool(options.get("inplace"))

    def layout_key(self, tensors: FlatTensors) -> object:
        # What is a view, and so what may be overwritten, depends on these.
        return self.is_in_place() and tuple((t.shape, t.stride(), t.dtype) for t in tensors)

    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        graph, attributes = FlatTracer().trace(module), {}
        for node in graph.nodes:
            if node.op in ("get_attr", "call_module"):
                # Without our wrapper's level, whose look-ups would be timed.
                found = operator.attrgetter(node.target)(module)
                node.target = node.target.removeprefix("held_model.")
                attributes[node.target] = found
        traced = GraphModule(attributes, graph)
        if self.is_in_place() and self.needs_backward:
            raise Skip("a graph that overwrites its intermediates has no backward")
        if self.is_in_place() and torch.is_grad_enabled():
            raise Refusal("fx with inplace cannot honour grad: enabled")
        if self.is_in_place():
            reuse_intermediates(traced, tensors)
        return traced

    def from_native(self, outputs: Any) -> Sequence[torch.Tensor]:
        return [outputs]

    def output_assembler(self, example: Any) -> Assemble:
        """An FX graph returns the whole structure itself."""
        return lambda flat: flat[0]

    def graph(self) -> GraphFacts:
        return {"code": self.current.code.strip()}

"""The nnc backend: functorch's nnc_jit, which hands a traced graph to TorchScript's fuser."""

import contextlib
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch

from ..core.errors import Refusal, Skip
from .building import GraphFacts
from .flat import FlatBackend, FlatModule, FlatTensors
from .jit import describe_jit, require_jit


class NncBackend(FlatBackend):
    name = "nnc"

    def layout_key(self, tensors: FlatTensors) -> object:
        # It traces once, and does not check later inputs.
        return tuple((t.shape, t.stride(), t.dtype, t.requires_grad) for t in tensors)

    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        require_jit("script")
        try:
            aot = import_module("functorch.compile")
        except ModuleNotFoundError:
            raise Skip("this torch has no functorch") from None
        if self.options():
            raise Refusal("nnc takes no options")
        # nnc_jit is aot_function with ts_compile; a module's weights need aot_module.
        built = (
            aot.aot_module(module, aot.ts_compile)
            if list(module.children())
            else aot.nnc_jit(module.forward)
        )
        built(*tensors)
        self.code = str(torch._C._last_executed_optimized_graph())
        return built

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        # Without LLVM, which published wheels lack, fusing for the CPU raises.
        could_fuse = torch._C._jit_can_fuse_on_cpu()
        torch._C._jit_override_can_fuse_on_cpu(torch._C._llvm_enabled())
        try:
            yield
        finally:
            torch._C._jit_override_can_fuse_on_cpu(could_fuse)

    def graph(self) -> GraphFacts:
        return describe_jit(self.code)

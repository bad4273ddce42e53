"""The aoti backend: torch.export, compiled ahead of time by AOTInductor."""

import os
import tempfile
from typing import Any

import torch

from ..core.scope import Table
from .exporting import export_options
from .flat import FlatBackend, FlatModule


class AotiBackend(FlatBackend):
    name = "aoti"
    is_opaque = is_foreign = True
    cache = "cold"  # It compiles its C++ on every run.

    def layout_key(self, tensors: tuple[torch.Tensor, ...]) -> Any:
        # The compiled code does not check its inputs, and would read past their end.
        if "dynamic_shapes" not in self.options():
            return tuple((t.shape, t.stride(), t.dtype) for t in tensors)
        return tuple(t.dtype for t in tensors)

    def build(self, module: FlatModule, tensors: tuple[torch.Tensor, ...]) -> Any:
        from torch._inductor import aoti_compile_and_package, aoti_load_package

        options = export_options(module, self.options())
        configs = {"cpp.threads": torch.get_num_threads()} | options.pop(
            "inductor_configs", {}
        )
        program = torch.export.export(module, tensors, **options)
        self.code = str(program.graph_module.code).strip()
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.pt2")
            aoti_compile_and_package(
                program, package_path=path, inductor_configs=configs
            )
            return aoti_load_package(path)

    def graph(self) -> Table:
        return {"code": self.code}

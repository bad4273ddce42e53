"""The aoti backend: torch.export, compiled ahead of time by AOTInductor."""

import os
import tempfile
from typing import Any

import torch

from ..core.errors import Skip
from ..core.prepared import Prepared
from .building import GraphFacts
from .exporting import ExportingBackend
from .flat import FlatModule, FlatTensors


class AotiBackend(ExportingBackend):
    name = "aoti"
    is_opaque = is_foreign = True
    cache = "cold"  # It compiles its C++ on every run.

    def __init__(self, prepared: Prepared) -> None:
        from torch._inductor import cpp_builder, exc
        from torch.utils import cpp_extension

        super().__init__(prepared)
        try:
            cpp_builder.get_cpp_compiler()
        except exc.InvalidCxxCompiler:
            raise Skip("aoti needs a C++ compiler") from None
        if prepared.device.type == "cuda" and not (
            cpp_extension.CUDA_HOME or cpp_extension.ROCM_HOME
        ):
            raise Skip("aoti needs the CUDA toolkit; install it, or set CUDA_HOME")

    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        from torch._inductor import aoti_compile_and_package, aoti_load_package

        options = self.export_options(module)
        configs = {"cpp.threads": torch.get_num_threads()} | options.pop("inductor_configs", {})
        program = torch.export.export(module, tensors, **options)
        self.code = str(program.graph_module.code).strip()
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.pt2")
            aoti_compile_and_package(program, package_path=path, inductor_configs=configs)
            return aoti_load_package(path)

    def graph(self) -> GraphFacts:
        return {"code": self.code}

"""The export backend: torch.export."""

from typing import Any

import torch

from .building import GraphFacts
from .exporting import ExportingBackend
from .flat import FlatModule, FlatTensors


class ExportBackend(ExportingBackend):
    name = "export"

    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        return torch.export.export(module, tensors, **self.export_options(module)).module()

    def graph(self) -> GraphFacts:
        return {"code": self.current.code.strip()}

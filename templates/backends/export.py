"""The export backend: torch.export."""

from typing import Any

import torch

from ..core.scope import Table
from .exporting import ExportingBackend
from .flat import FlatModule


class ExportBackend(ExportingBackend):
    name = "export"

    def build(self, module: FlatModule, tensors: tuple[torch.Tensor, ...]) -> Any:
        return torch.export.export(
            module, tensors, **self.export_options(module)
        ).module()

    def graph(self) -> Table:
        return {"code": self.current.code.strip()}

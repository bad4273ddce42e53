"""The export backend: torch.export."""

from typing import Any

import torch

from ..core.scope import Table
from .exporting import export_options
from .flat import FlatBackend, FlatModule


class ExportBackend(FlatBackend):
    name = "export"

    def build(self, module: FlatModule, tensors: tuple[torch.Tensor, ...]) -> Any:
        return torch.export.export(
            module, tensors, **export_options(module, self.options())
        ).module()

    def graph(self) -> Table:
        return {"code": self.current.code.strip()}

"""What torch.export, ONNX and AOTInductor share."""

import torch

from ..core.errors import Refusal
from ..core.scope import Scope
from .flat import FlatBackend, FlatModule, FlatTensors


class ExportingBackend(FlatBackend):
    def layout_key(self, tensors: FlatTensors) -> object:
        # An export holds for its shapes alone, and AOTInductor's does not check them.
        if "dynamic_shapes" in self.options():
            return tuple(t.dtype for t in tensors)
        return tuple((t.shape, t.stride(), t.dtype) for t in tensors)

    def export_options(self, module: FlatModule) -> Scope:
        """A spec gives dynamic_shapes by input name; the exported module takes one tuple."""
        options = self.options()
        shapes = options.get("dynamic_shapes")
        if shapes == "auto":
            free = torch.export.Dim.AUTO
            shapes = {k: dict.fromkeys(range(t.dim()), free) for k, t in module.inputs.items()}
        if not isinstance(shapes, dict):
            return options
        if strangers := shapes.keys() - module.inputs.keys():
            known = ", ".join(module.inputs)
            raise Refusal(f"dynamic_shapes names {min(strangers)}; choose from {known}")
        return options | {"dynamic_shapes": (tuple(map(shapes.get, module.inputs)),)}

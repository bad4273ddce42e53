"""Options for torch.export, which ONNX and AOTInductor start from too."""

from ..core.scope import Refusal, Table
from .flat import FlatModule


def export_options(module: FlatModule, options: Table) -> Table:
    """A spec gives dynamic_shapes by input name; the exported module takes one tuple."""
    shapes = options.get("dynamic_shapes")
    if not isinstance(shapes, dict):
        return options
    if strangers := shapes.keys() - module.inputs.keys():
        raise Refusal(
            f"dynamic_shapes names {min(strangers)}; choose from {', '.join(module.inputs)}"
        )
    return options | {"dynamic_shapes": (tuple(map(shapes.get, module.inputs)),)}

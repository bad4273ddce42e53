"""What the TorchScript backends share."""

from typing import Any

import torch

from ..core.errors import Skip
from .building import GraphFacts


def require_jit(function: str) -> Any:
    if not hasattr(getattr(torch, "jit", None), function):
        raise Skip(f"this torch has no torch.jit.{function}")
    return getattr(torch.jit, function)


def describe_jit(code: str) -> GraphFacts:
    """Ask after a few calls: TorchScript profiles the first ones, and then optimises."""
    optimised = str(torch._C._last_executed_optimized_graph())
    is_fused = any(
        kind in optimised for kind in ("TensorExprGroup", "TensorExprDynamicGroup", "FusionGroup")
    )
    return {"code": code, "fused": is_fused}

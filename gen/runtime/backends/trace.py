"""The trace backend: torch.jit.trace."""

from typing import Any

import torch

from .building import GraphFacts
from .flat import FlatBackend, FlatModule, FlatTensors
from .jit import describe_jit, require_jit


class TraceBackend(FlatBackend):
    name = "trace"

    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        # Autocast's cache would be recorded as constants. Its own check would repeat ours.
        was_caching = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            return require_jit("trace")(module, tensors, **{"check_trace": False} | self.options())
        finally:
            torch.set_autocast_cache_enabled(was_caching)

    def graph(self) -> GraphFacts:
        return describe_jit(str(self.current.inlined_graph))

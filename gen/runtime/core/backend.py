"""How a variant is run. This one is eager; the others build on it."""

import contextlib
from typing import Any, TypedDict

from .scope import Formula, Scope

Bound = tuple[Formula, tuple[Any, ...]]


class BackendMetrics(TypedDict, total=False):
    compile_seconds: float
    compile_cache: str
    graph_breaks: int
    cuda_graph_skips: int
    provider: str


class Backend:
    name = "eager"
    graphs = 0  # How many it has compiled so far.
    is_opaque = False  # Whether its operators run outside torch's dispatcher.
    uses_torch_memory = True
    replays_graphs = False  # Whether it records CUDA graphs, which are tied to addresses.
    is_foreign = False  # Whether it has weights and random numbers of its own.
    weight_bytes: int | None = None  # Of those weights, where they differ from torch's.

    def __init__(self, prepared: object) -> None:
        """One that builds something keeps the prepared variant."""

    def bind(self, function: Formula, named: Scope) -> Bound:
        """What to call in place of the function, and with what."""
        return function, tuple(named.values())

    def restructure(self, output: Any) -> Any:
        """Bring what was returned to the function's own form. Untimed."""
        return output

    def entered(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def watching(self) -> contextlib.AbstractContextManager[None]:
        """Around each untimed call, in which it may compile."""
        return contextlib.nullcontext()

    def metrics(self) -> BackendMetrics:
        return {}

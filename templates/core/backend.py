"""How a variant is run. This one is eager; the others build on it."""

import contextlib
from collections.abc import Callable
from typing import Any

from .scope import Table

Bound = tuple[Callable[..., Any], tuple[Any, ...]]


class Backend:
    name = "eager"
    graphs = 0  # How many it has compiled so far.
    is_opaque = False  # Whether its operators run outside torch's dispatcher.
    uses_torch_memory = True
    is_foreign = False  # Whether it has weights and random numbers of its own.

    def __init__(self, prepared: Any) -> None:
        self.prepared = prepared

    def bind(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Bound:
        """What to call in place of the function, and with what."""
        return function, args

    def restructure(self, output: Any) -> Any:
        """Bring what was returned to the function's own form. Untimed."""
        return output

    def entered(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        """Around each untimed call, in which it may compile."""
        return contextlib.nullcontext()

    def metrics(self) -> Table:
        return {}

    def graph(self) -> Table | None:
        return None

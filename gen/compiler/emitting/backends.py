"""How a repro builds a backend, as its manifest tells."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import Fault
from ..registry import registered


@dataclass(frozen=True)
class Recipe:
    """How a repro builds it in plain torch, as a %-format.

    `subject` is what is built: a module that does the whole call, the call as a function,
    or the model alone. `example` is a tuple of inputs, and `options` starts with a comma.
    """

    of_module: str | None = None
    of_function: str | None = None
    of_model: str | None = None  # With `wrap: model`, or if it is the only one.
    imports: str | None = None
    links: Sequence[str] = ()  # Names in the harness, each a blank of its own.
    takes_scalars: bool = False  # Otherwise they are constants of its graph.
    takes_nested: bool = True
    is_flat: bool = False  # Whether it gives a list of tensors, whatever the call's form.


def recipe_for(backend: str | None, options: object = None) -> Recipe:
    """`recipe_with_options` is for a backend whose options are specgen's own."""
    if not backend:
        return Recipe()
    manifest = registered("backends")[backend].manifest
    if "recipe" not in manifest:
        raise Fault(f"the backend {backend} does not tell how a repro builds it")
    return Recipe(**(options and manifest.get("recipe_with_options")) or manifest["recipe"])

"""The inputs of live functions, with the names that a scenario gives them."""

import contextlib
import inspect
import keyword
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..core.errors import Refusal
from ..core.scope import Formula, Scope
from ..values.copying import Copier
from ..values.trees import tensors_in

TAKEN = {"model", "device", "dtype", "output", "expected", "baseline", "torch", "nn", "F", "math"}


def parameters_of(function: object) -> list[inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):  # Most of torch's own have no signature.
        work: Any = function.forward if isinstance(function, torch.nn.Module) else function
        return list(inspect.signature(work).parameters.values())
    return []


def values_of(drawn: object) -> list[object]:
    if isinstance(drawn, Mapping):
        return list(drawn.values())
    return list(drawn) if isinstance(drawn, (tuple, list)) else [drawn]


def size_defaults(draw: object) -> dict[str, int]:
    given = parameters_of(draw)
    for one in given:
        if one.default is one.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            raise Refusal(f"the function that draws the inputs needs a default for {one.name}")
    return {one.name: one.default for one in given if type(one.default) is int}


@dataclass
class Arguments:
    draw: Formula
    sizes: dict[str, int]  # What `draw` takes, and stress may vary.
    example: Scope
    keywords: list[str] | None

    @classmethod
    def of(cls, given: Any, baseline: object) -> "Arguments":
        draw = given if callable(given) else lambda: given
        sizes = size_defaults(draw)
        values = values_of(drawn := draw())
        keywords = list(drawn) if isinstance(drawn, Mapping) else None
        positional = (p.name for p in parameters_of(baseline) if p.kind <= p.POSITIONAL_OR_KEYWORD)
        wishes, example = iter(keywords or positional), Scope()
        for index, value in enumerate(values):
            name = str(next(wishes, ""))
            is_usable = name.isidentifier() and not keyword.iskeyword(name)
            is_free = name not in (*TAKEN, *sizes, *example)
            example[name if is_usable and is_free else f"input{index}"] = value
        return cls(draw, sizes, example, keywords)

    @property
    def names(self) -> list[str]:
        return list(self.example)

    def formula(self) -> Formula:
        def make(*sizes: int) -> Scope:
            drawn = self.draw(**dict(zip(self.sizes, sizes, strict=True)))
            copies = Copier().tree(values_of(drawn))
            for tensor in tensors_in(copies).values():
                tensor.requires_grad_(False)  # The scenario says which do.
            return dict(zip(self.names, copies, strict=True))

        taken = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self.sizes]
        vars(make)["__signature__"] = inspect.Signature(taken)
        return make

    def calling(self, work: Formula | None) -> Formula:
        """What takes them in order. Without `work`, that comes first."""
        if (keywords := self.keywords) is None:
            return work or (lambda model, *values: model(*values))

        def by_name(model: Formula, *values: object) -> object:
            return model(**dict(zip(keywords, values, strict=True)))

        return (lambda *values: by_name(work, *values)) if work else by_name

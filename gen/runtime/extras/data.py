"""The spec's `data`: items that are read as they are needed."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..core.devices import seed_all
from ..core.errors import Refusal
from ..core.scope import Formula, Scope, evaluate
from ..core.seeds import DATA_OFFSET


def items_of(name: str, source: Any) -> Iterator[object]:
    if isinstance(source, (str, bytes, os.PathLike)):
        hint = "for a file's lines, add .read_text().splitlines()"
        raise Refusal(f"data `{name}` is one {type(source).__name__}, not a list of items; {hint}")
    if isinstance(source, Iterable):
        return iter(source)
    if not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise Refusal(f"data `{name}` gives {source!r:.60}, which has no items to go through")
    # Python would go on until an IndexError, which a Dataset need not raise.
    return (source[index] for index in range(len(source)))


@dataclass
class Data:
    make: Formula

    def items(self, seed: int, scope: Scope) -> Iterator[Scope]:
        """One pass, the same each time, whatever is drawn between its items."""
        seed_all(seed + DATA_OFFSET)
        sources = {name: items_of(name, made) for name, made in evaluate(self.make, scope).items()}
        state, end = torch.get_rng_state(), object()
        for count in itertools.count():
            torch.set_rng_state(state)
            item = {name: next(source, end) for name, source in sources.items()}
            state, ended = torch.get_rng_state(), [name for name in item if item[name] is end]
            if ended and not count:
                raise Refusal(f"data `{ended[0]}` has no items; is its file empty?")
            if len(ended) == len(item):
                return
            if ended:
                longer = next(name for name in item if name not in ended)
                raise Refusal(
                    f"data `{ended[0]}` ends after {count:,} items, and `{longer}` goes on"
                )
            yield item

"""The spec's `data`: items that are read as they are needed."""

import contextlib
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

from ..core.devices import saved_random_state, seed_all
from ..core.errors import Refusal
from ..core.scope import Formula, Scope, evaluate
from ..core.seeds import DATA_OFFSET
from ..values.kinds import is_plain
from ..values.trees import ATOMS, leaves

FINGERPRINTED, FINGERPRINT_SIZE = 16, 4096  # The first items of a pass, and elements of each.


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


def has_length(source: Any) -> bool:
    with contextlib.suppress(TypeError):  # A DataLoader asks its dataset.
        return len(source) >= 0
    return False


def fingerprint_of(item: object) -> int:
    def content(leaf: Any) -> object:
        if torch.is_tensor(leaf):
            return leaf.flatten()[:FINGERPRINT_SIZE].tolist() if is_plain(leaf) else None
        if hasattr(leaf, "tobytes"):
            return leaf.tobytes()[: 8 * FINGERPRINT_SIZE]
        return leaf if type(leaf) in ATOMS else None

    return zlib.crc32(ascii([content(leaf) for leaf in leaves(item).values()]).encode())


@dataclass
class Data:
    make: Formula
    has_length: bool = True
    earlier: Scope = field(default_factory=dict)  # The last pass's sources.
    fingerprints: dict[object, int] = field(default_factory=dict)

    def refuse_spent(self, name: str) -> NoReturn:
        hint = "keep its items with list(...) where it is made, or make it in this expression"
        raise Refusal(
            f"data `{name}` can be gone through only once, so items would be lost; {hint}"
        )

    def sources(self, scope: Scope) -> Scope:
        made = dict(evaluate(self.make, scope))
        for name, source in made.items():
            if isinstance(source, Iterator) and source is self.earlier.get(name):
                self.refuse_spent(name)
        self.earlier = {k: source for k, source in made.items() if isinstance(source, Iterator)}
        self.has_length = any(map(has_length, made.values()))
        return made

    def items(self, seed: int, params: Scope, scope: Scope) -> Iterator[Scope]:
        """One pass, the same each time, whatever is drawn between its items."""
        seed_all(seed + DATA_OFFSET)
        made = self.sources(scope)
        sources = {name: items_of(name, source) for name, source in made.items()}
        go_on, end = saved_random_state(), object()
        for count in itertools.count():
            go_on()
            item = {name: next(source, end) for name, source in sources.items()}
            go_on, ended = saved_random_state(), [name for name in item if item[name] is end]
            # A new iterator over a spent one, as in enumerate(stream), shows only by its items.
            for name in made if count < FINGERPRINTED else ():
                if not has_length(made[name]):
                    found = fingerprint_of(item[name]) if name not in ended else -1
                    if (
                        self.fingerprints.setdefault((name, count, seed, repr(params)), found)
                        != found
                    ):
                        self.refuse_spent(name)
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

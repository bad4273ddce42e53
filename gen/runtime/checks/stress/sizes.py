"""Which other params a case may be tried with."""

import contextlib
import math
import random
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from ...core.case import Case
from ...core.errors import FAILURES
from ...core.scope import Scope
from ...values.trees import tensors_in
from .space import Space

# One off the usual block sizes and powers of two, primes, and a few even numbers.
SIZE_EDGES = (33, 2, 3, 17, 7, 65, 129, 257, 31, 6, 48, 5, 255, 127, 63, 15, 9, 4, 8, 16, 32, 64)
# A trial's inputs may be this many times the case's, or hold this many elements.
MOST_GROWTH, SMALL_INPUTS = 4, 2**16
MOST_STEPS_TO_FIT = 64


def choices_of(given: Any) -> Sequence[Any]:
    if isinstance(given, dict):
        return list(given["values"])
    low, high = given
    if isinstance(low, int) and isinstance(high, int):
        return range(low, high + 1)
    return [low, high, *(low + (high - low) * step / 8 for step in range(1, 8))]


class Sizes:
    def __init__(self, case: Case, space: Space, vary: Scope) -> None:
        self.case, self.degrees, self.vary = case, space.sizes, vary
        self.choices: dict[str, Sequence[Any]] = {
            name: range(1, max(2 * own + 1, max(SIZE_EDGES)) + 1)
            for name in space.sizes
            if type(own := case.params[name]) is int and own > 0
        }
        self.choices |= {name: choices_of(given) for name, given in vary.items()}
        self.own = {name: case.params[name] for name in self.choices}
        largest = max((t.numel() for t in tensors_in(case.draw().inputs).values()), default=1)
        self.most_growth = max(MOST_GROWTH, SMALL_INPUTS / max(largest, 1))

    def is_kept(self, params: Scope) -> bool:
        with contextlib.suppress(*FAILURES):
            return self.case.with_params(params).is_kept()
        return False

    def is_too_large(self, params: Scope) -> bool:
        """What `vary` asks for is never."""
        ratios = [
            (value / self.own[name]) ** self.degrees.get(name, 0)
            for name, value in params.items()
            if type(value) is int and type(self.own[name]) is int and self.own[name]
            if name not in self.vary or value < self.own[name]
        ]
        return math.prod(ratios) > self.most_growth

    def fitted(self, wishes: Scope) -> Scope:
        """The nearest that `where` keeps, with other sizes small if it would be too large."""
        if self.is_too_large(wishes):
            wishes = {name: 2 for name in self.own if name not in self.vary} | wishes
        found: Scope = {}
        for name, wish in wishes.items():
            choices = self.choices[name]
            near = range(wish, wish + MOST_STEPS_TO_FIT) if isinstance(choices, range) else [wish]
            for value in near:
                if value in choices and self.is_kept(found | {name: value}):
                    found[name] = value
                    break
        found = {name: value for name, value in found.items() if value != self.own[name]}
        return {} if self.is_too_large(found) else found

    def edges_of(self, name: str) -> list[Any]:
        choices, own = self.choices[name], self.own[name]
        if not isinstance(choices, range):
            return list(choices)
        near = [own + 1, own - 1, 2 * own + 1, own // 2] if type(own) is int else []
        edges = [choices[0], *near[:2], *SIZE_EDGES[:8], choices[-1], *near[2:], *SIZE_EDGES[8:]]
        return [size for size in edges if size in choices]

    def odd(self) -> Scope:
        """All a little larger, and unequal."""
        names = [k for k, own in self.own.items() if type(own) is int and k in self.degrees]
        return {name: self.own[name] + 2 * index + 1 for index, name in enumerate(names)}

    def edges(self) -> Iterator[Scope]:
        yield self.odd()
        yield dict(zip(self.odd(), (7, 5, 3, 11, 13), strict=False))
        each = [[{name: edge} for edge in self.edges_of(name)] for name in self.choices]
        for row in zip_longest(*each):
            yield from filter(None, row)

    def at_random(self, chooser: random.Random) -> Scope:
        def pick(name: str) -> Any:
            choices = self.choices[name]
            # Small ones more often, and multiples of 8, which a baseline may need.
            usual = choices[int(len(choices) ** chooser.random()) - 1]
            whole = [-(-usual // 8) * 8] if isinstance(choices, range) else []
            return chooser.choice([usual, chooser.choice(self.edges_of(name)), *whole])

        return {name: pick(name) for name in self.choices if chooser.random() < 0.75}

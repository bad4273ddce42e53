"""The probes of each part: the edges that break most kernels, and then random ones."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...core.scope import Scope
from ...values.trees import tensors_in
from .changes import EXTREMES, LAYOUTS, MAGNITUDES, ORDERS, PATTERNS, TENSOR_CHANGES
from .probes import BOUNDS, Change, Probe, as_changes
from .sizes import Sizes
from .space import Space

Edge = tuple[str, float | None]
MOST_MAGNITUDE = 1e4
MILD = 10  # The most that values are scaled or shifted by, for one who did not ask for that.
VALUE_EDGES: list[Edge] = [
    ("scaled", 100),
    ("shifted", -1000),
    ("negative", None),
    ("positive", None),
    ("scaled", 1 / MOST_MAGNITUDE),
    ("zeroed", None),
    ("shifted", 1000),
    ("rounded", 0.5),
    *((kind, None) for kind in (*EXTREMES, *ORDERS, "zero_row", "half_zeros", "patterned")),
    *((kind, MOST_MAGNITUDE) for kind in MAGNITUDES),
    ("outlier", -MOST_MAGNITUDE),
    ("scaled", 10),
    ("scaled", 0.01),
    ("shifted", 10),
    ("shifted", -10),
    ("scaled", 3),
]
NONFINITE_EDGES: list[Edge] = [("outlier", value) for value in (math.nan, -math.inf, math.inf)]
# Where `where` or few choices leave nothing new, drawing must end.
MOST_SIZE_DRAWS = 2000


@dataclass
class Plans:
    space: Space
    sizes: Sizes
    inputs: Scope  # The case's own.
    has_gradients: bool
    has_constants: bool
    trains: bool
    nonfinite: bool
    has_values: bool  # Whether that part is asked for.
    chooser: random.Random = field(default_factory=lambda: random.Random(0))
    has_failed: bool = False  # In an earlier part.
    configs: int = 1  # That autotuning picks from, one in each trial.

    def __post_init__(self) -> None:
        self.targets = {kind: self.space.targets(kind, self.inputs) for kind in TENSOR_CHANGES}

    def only_redrawn(self) -> list[str]:
        """The inputs with floating tensors that no probe of values may change."""
        follows = self.space.follow and self.targets["scaled"]
        floating = (
            k
            for k, v in self.inputs.items()
            if any(t.is_floating_point() for t in tensors_in(v).values())
        )
        return (
            []
            if follows
            else [k for k in floating if k not in (*self.targets["scaled"], *self.space.filled)]
        )

    def on_all(self, edge: Edge) -> Probe:
        return tuple(Change(name, *edge) for name in self.targets[edge[0]])

    def on_each(self, edges: list[Edge]) -> Iterator[Probe]:
        for edge in edges:
            if len(changes := self.on_all(edge)) > 1:
                yield from ((change,) for change in changes)

    def random_change(self, name: str, kinds: Scope) -> Probe:
        if not (suited := [kind for kind in kinds if name in self.targets[kind]]):
            return ()
        kind, pick = self.chooser.choice(suited), self.chooser.choice
        size = float(f"{MOST_MAGNITUDE ** self.chooser.random():.1g}")
        amounts = {
            "scaled": pick([size, float(f"{1 / size:.1g}")]),
            "shifted": pick([size, -size]),
            "outlier": pick([size, -size]),
            "rounded": pick([0.25, 0.5, 1]),
        }
        return (Change(name, kind, amounts.get(kind, size if kind in MAGNITUDES else None)),)

    def random_values(self) -> Probe:
        changes: list[Change] = []
        for name in self.inputs:
            groups = [MAGNITUDES, PATTERNS | ORDERS | EXTREMES]
            for kinds in self.chooser.sample(groups, self.chooser.choice([0, 1, 2, 2])):
                changes += self.random_change(name, kinds)
        return tuple(changes)

    def values(self) -> Iterator[Probe]:
        edges = [*(NONFINITE_EDGES if self.nonfinite else ()), *VALUE_EDGES]
        if not any(map(self.on_all, edges)):  # Expressions are only drawn again.
            yield from itertools.repeat((), 16 if tensors_in(self.inputs) else 0)
            return
        yield from filter(None, map(self.on_all, edges))
        for single in self.on_each(edges):
            yield single
            if self.chooser.random() < 0.5:
                yield self.random_values()
        while True:
            yield self.random_values()

    def size_wishes(self) -> Iterator[tuple[Scope, Probe]]:
        edges = ((edge, ()) for edge in self.sizes.edges())
        yield from itertools.islice(edges, 4)
        # Padding shows only on some values; but values that fail anyway would tell nothing new.
        most = math.inf if self.has_values else MILD
        values = [(kind, size and max(-most, min(size, most))) for kind, size in VALUE_EDGES]
        for edge in () if self.has_failed else values[:4]:
            yield self.sizes.odd(), self.on_all(edge)
        # An index overflows only when both it and its table are large.
        highest = () if self.has_failed else self.on_all(("at_highest", None))
        for name, choices in self.sizes.choices.items() if highest else ():
            yield {name: choices[-1]}, highest
        for _ in range(MOST_SIZE_DRAWS):
            yield from itertools.islice(edges, 2)
            is_mixed = not self.has_failed and self.chooser.random() < 0.5
            mixed = self.on_all(self.chooser.choice(values)) if is_mixed else ()
            yield self.sizes.at_random(self.chooser), mixed

    def other_sizes(self) -> Iterator[Probe]:
        if self.configs > 1:  # Each on several blocks and a part of one.
            tops = {name: self.sizes.choices[name][-1] for name in self.sizes.odd()}
            sizes_to_try = ({k: int(top * 0.75**n) for k, top in tops.items()} for n in range(12))
            large = next(filter(None, map(self.sizes.fitted, sizes_to_try)), {})
            yield from itertools.repeat(as_changes(large), self.configs if large else 0)
        seen = set()
        for wishes, changes in self.size_wishes():
            if (key := repr((wishes, changes))) not in seen:
                probe = as_changes(params := self.sizes.fitted(wishes)) + changes
                if params and repr(probe) not in seen:
                    yield probe
                seen |= {key, repr(probe)}

    def bounds(self) -> Iterator[Probe]:
        """The spec's own sizes, and then odd ones, where a block overhangs its tensor."""
        yield from itertools.repeat((), max(2, self.configs))
        others = (as_changes(self.sizes.fitted(edge)) for edge in self.sizes.edges())
        for number, probe in enumerate(filter(None, others)):
            yield from itertools.repeat(probe, 1 if number else self.configs)
            # One tensor's stride, used for another, shows only where they differ.
            yield from filter(None, [() if number else self.on_all(("padded", None))])

    def layouts(self) -> Iterator[Probe]:
        edges: list[Edge] = [(kind, None) for kind in LAYOUTS]
        on_all = list(filter(None, map(self.on_all, edges)))
        yield from on_all[:1]
        if self.has_gradients and not self.trains:
            yield (Change("gradient", "strided"),)
        yield from on_all[1:]
        yield from self.on_each(edges)
        for _ in range(8 if len(self.inputs) > 1 and on_all else 0):
            yield sum((self.random_change(name, LAYOUTS) for name in self.inputs), ())

    def weights(self) -> Iterator[Probe]:
        kinds = ("shaken", "signed", "small") if self.has_constants else ()
        shakes = [(Change("weights", kind),) for kind in kinds]
        yield from shakes[:1]
        yield (Change("weights", "redrawn", 1),)
        yield from shakes[1:]
        for number, shake in zip(itertools.count(2), itertools.cycle([(), *shakes])):
            yield (Change("weights", "redrawn", number), *shake)

    def calls(self) -> Iterator[Probe]:
        def call(kind: str, amount: object = None) -> Probe:
            return (Change("calls", kind, amount),)

        if not self.trains:
            yield from (call("refilled"), call("kept", 8))
        yield from (call("after_others", 3), call("after_itself", 3))
        many = 20 if self.trains else 130
        yield call("repeated", many)
        free = [name for name in self.sizes.odd() if name not in self.space.built_from]
        own = {name: self.sizes.own[name] for name in free}
        wishes = [{name: self.sizes.odd()[name] for name in free}]
        wishes += [{name: max(1, size // 2)} for name, size in own.items()]
        # As many elements in another shape.
        wishes += [{a: own[b], b: own[a]} for a, b in itertools.combinations(free, 2)][:1]
        others = [
            other
            for other in map(self.sizes.fitted, wishes)
            if other and other.keys() <= own.keys()
        ]
        # A compiler makes symbols of all that has changed since its last call.
        for scalars in self.other_scalars() if others else ():
            yield call("after_sizes", [others[0] | scalars])
            yield call("after_sizes", [{}, others[0] | scalars])
        for other in others:
            back = {name: own[name] for name in other}
            yield as_changes(other) + call("after_sizes", [back])
            yield call("after_sizes", [other])
            yield call("after_sizes", [back, other])
        yield call("after_others", many)

    def other_scalars(self) -> Iterator[Scope]:
        """For the numbers that a call is given beside its tensors: the floats, and then all."""
        case = self.sizes.case
        given = {
            k: v
            for k, v in case.params.items()
            if k not in (*self.space.sizes, *self.space.built_from)
        }
        found: Scope = {}
        for name, value in (given | self.inputs).items():
            if type(value) in (bool, int, float):
                usual = (
                    (not value)
                    if type(value) is bool
                    else value + 1 if type(value) is int else value / 2 or 0.5
                )
                found[name] = next(
                    (v for v in self.sizes.choices.get(name, ()) if v != value), usual
                )
        floats = {name: value for name, value in found.items() if type(value) is float}
        yield from filter(None, [floats, found] if floats != found else [found])

    def of(self, part: str) -> Iterator[Probe]:
        """Each on a draw of its own."""
        self.chooser = random.Random(f"{part} {self.sizes.case.seed}")
        plans = {"values": self.values, "sizes": self.other_sizes, "layouts": self.layouts}
        plans |= {"weights": self.weights, "calls": self.calls, BOUNDS: self.bounds}
        for number, probe in enumerate(plans[part](), start=1):
            yield (*probe, Change("draw", "number", number))

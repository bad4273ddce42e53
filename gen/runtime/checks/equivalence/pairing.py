"""Which of the baseline's values are held against which of a variant's."""

from dataclasses import dataclass, field

import torch

from ...values.trees import Leaves
from .observation import Observation
from .sides import Sides

OPTIMIZER_STATE = "the optimizer's "


@dataclass
class Pairing:
    expected: Leaves
    actual: Leaves
    unmatched: set[str] = field(default_factory=set)  # Changed, with no match.
    stale: set[str] = field(default_factory=set)  # Changed by the baseline alone.

    def with_zeros(self) -> "Pairing":
        """No gradient is a gradient of zero."""
        both = self.actual | self.expected
        full = [
            {k: side[k] if k in side else torch.zeros_like(both[k]) for k in both}
            for side in (self.expected, self.actual)
        ]
        return Pairing(full[0], full[1])


def in_names_of(sides: Sides, part: str, values: Leaves) -> Leaves:
    if part not in ("state", "gradients"):
        return values
    outside = sides.baseline.weights.outside_names()
    others = {k: v for k, v in values.items() if " " in k or k in outside}
    found = sides.translate({k: v for k, v in values.items() if k not in others}) | others
    # What an optimizer keeps for a weight goes the same way as that weight.
    for kind in dict.fromkeys(
        k.partition(" of ")[0] for k in others if k.startswith(OPTIMIZER_STATE)
    ):
        paths = [k for k in others if k.startswith(f"{kind} of ")]
        kept = in_names_of(sides, part, {k.partition(" of ")[2]: found.pop(k) for k in paths})
        found |= {f"{kind} of {name}": value for name, value in kept.items()}
    return found


def is_replaced(path: str, *sides: Observation) -> bool:
    name = path.removeprefix("input ").partition("[")[0].partition(".")[0].partition(",")[0]
    return any(name in side.replaced for side in sides)


def is_alike(path: str, expected: Leaves, actual: Leaves) -> bool:
    """In another shape or dtype, an optimizer keeps another thing under the same name."""
    forms = [(side[path].shape, side[path].dtype) for side in (expected, actual) if path in side]
    return forms[:1] == forms[1:]


def pair_values(part: str, first: Observation, seen: Observation, sides: Sides) -> Pairing:
    expected, actual = in_names_of(sides, part, first.values[part]), seen.values[part]
    paths, unmatched = expected.keys() | actual.keys(), set()
    if part == "inputs":
        changed = first.changed[part] | seen.changed[part]
        paths = {path for path in changed if not is_replaced(path, first, seen)}
    elif part == "state":
        changed = first.changed[part] & first.values[part].keys()
        moved = in_names_of(sides, part, {k: first.values[part][k] for k in changed})
        unmatched = moved.keys() - actual.keys() if moved else changed
        # A variant may use a let value or an attribute as its scratch space.
        scratch = "let ", "attribute "
        own = {k for k in seen.changed[part] if not k.startswith(scratch)}
        paths = (moved.keys() | own) & expected.keys() & actual.keys()
        paths |= {
            k for k in expected if k.startswith(OPTIMIZER_STATE) and is_alike(k, expected, actual)
        }
    elif part == "gradients":
        shared = in_names_of(sides, part, sides.baseline.weights.state()).keys() | first.outside
        for path in expected.keys() ^ actual.keys():
            is_input = path.startswith("input ")
            # A variant's form of an input may have no path back to the shared one.
            is_cut = is_input and is_replaced(path, first, seen)
            if is_cut or not (is_input or path in shared):
                paths.remove(path)
    kept = [{k: side[k] for k in side if k in paths} for side in (expected, actual)]
    return Pairing(kept[0], kept[1], unmatched, paths - seen.changed.get(part, paths))

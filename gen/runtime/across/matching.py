"""Which of one side's weights is which of another's: by name, or else by use."""

import collections
import difflib
import re
from typing import Any

import torch

from ..checks.equivalence.noise import OperatorWatch
from ..checks.equivalence.observation import Observation, state_leaves
from ..core.devices import seed_all
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..values.kinds import kind_of
from ..values.signatures import tensors_among
from ..values.trees import Leaves, Tensors
from .store import form_of

# By name: the dtype and shape, and whether it is a parameter.
Inventory = dict[str, tuple[str, bool]]


def held_by(prepared: Prepared) -> Tensors:
    """Each by the last word of the paths that an observation has for it."""
    found = state_leaves(prepared).items()
    return {k.rpartition(" ")[2]: v for k, v in found if not k.startswith("gradient of ")}


def inventory_on(lineup: Lineup, name: str) -> Inventory:
    (prepared := lineup.prepared(name)).start(lineup.case.draw(), compared=True)
    held = held_by(prepared).items()
    return {k: (form_of(v), isinstance(v, torch.nn.Parameter)) for k, v in held}


def samples_on(lineup: Lineup, name: str) -> list[float]:
    seed_all(0)
    ones = torch.ones(64, device=lineup.prepared(name).device)
    drawn = [torch.dropout(ones, 0.5, True), torch.rand_like(ones), torch.randn_like(ones)]
    return torch.cat(drawn).tolist()


class FirstUses(OperatorWatch):
    def __init__(self, held: Tensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.waiting, self.used = collections.defaultdict(list), list[str]()
        for name, tensor in held.items():
            self.waiting[kind_of(tensor).home(tensor) or id(tensor)].append(name)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in tensors_among([args, kwargs or {}]):
            self.used += self.waiting.pop(kind_of(tensor).home(tensor) or id(tensor), ())
        return func(*args, **kwargs or {})


def uses_on(lineup: Lineup, name: str) -> list[str]:
    """The names of what one eager call reads, in that order."""
    prepared = lineup.prepare(name, lineup.case.settings(name))
    prepared.start(lineup.case.draw(), compared=True)
    watch = FirstUses(held_by(prepared))
    prepared.watcher = watch.watching
    with prepared.entered():
        prepared.forward()
    return watch.used


def strangers(ours: Inventory, theirs: Inventory) -> tuple[list[str], list[str]]:
    """Each side's names that say nothing. One more layer in a list shifts all later numbers."""

    def family_of(name: str) -> str:
        return re.sub(r"(?<=[.\[])\d+\b|^\d+\b", "", name)

    lone = {family_of(name) for name, _ in ours.items() ^ theirs.items()}
    found = [[name for name in side if family_of(name) in lone] for side in (ours, theirs)]
    return found[0], found[1]


def matched_in_order(
    ours: Inventory, theirs: Inventory, our_uses: list[str], their_uses: list[str]
) -> dict[str, str]:
    """Ours, for each of their strangers. One that has no match gets a name that we lack."""
    own, other = strangers(ours, theirs)
    used = [k for k in our_uses if k in own], [k for k in their_uses if k in other]
    idle = [k for k in own if k not in used[0]], [k for k in other if k not in used[1]]
    found = {name: f"their.{name}" if name in ours else name for name in other}
    for a, b in (used, idle):
        forms = [ours[name] for name in a], [theirs[name] for name in b]
        for i, j, size in difflib.SequenceMatcher(None, *forms, False).get_matching_blocks():
            found |= zip(b[j : j + size], a[i : i + size], strict=True)
    # Branches may be worked out in another order, which keeps that of the like within each.
    left = [name for name in used[0] if name not in found.values()]
    for name in [name for name in used[1] if found[name] not in ours]:
        if match := next((one for one in left if ours[one] == theirs[name]), None):
            left.remove(match)
            found[name] = match
    return {name: match for name, match in found.items() if name != match}


def parameters_of(prepared: Prepared) -> Tensors:
    """Their first values, which all sides have."""
    first = {id(tensor): kept for tensor, _, kept in prepared.initial.tensors}
    own = {} if prepared.trains else prepared.weights.copied_state()
    return {k: first[id(v)] for k, v in own.items() if isinstance(v, torch.nn.Parameter)}


def lightened(seen: Observation, prepared: Prepared) -> Observation:
    """Without the parameters that the call left alone, which would be most of it."""
    if "state" in seen.changed:
        idle = parameters_of(prepared).keys() - seen.changed["state"]
        seen.values["state"] = {k: v for k, v in seen.values["state"].items() if k not in idle}
    return seen


def received(seen: Observation, names: dict[str, str], stand_in: Prepared) -> Observation:
    """Whole again, and in this side's names."""

    def renamed(path: str) -> str:
        words, space, last = path.rpartition(" ")
        return words + space + names.get(last, last)

    for part in seen.values.keys() & {"state", "gradients"}:
        seen.values[part] = {renamed(k): v for k, v in seen.values[part].items()}
    seen.outside = list(map(renamed, seen.outside))
    if "state" in seen.changed:
        seen.changed["state"] = set(map(renamed, seen.changed["state"]))
        idle: Leaves = {k: v.cpu() for k, v in parameters_of(stand_in).items()}
        seen.values["state"] = idle | seen.values["state"]
    return seen

"""Telling what an input sets up on first use from what each call changes in it."""

import contextlib
import copy
from typing import Any

from torch.utils._pytree import tree_leaves

from ...core.errors import FAILURES
from ...core.prepared import Work
from ...values.kinds import identical
from ...values.snapshot import Snapshot, contents_of
from ...values.trees import leaves

Gain = tuple[dict[str, Any], str, Any]  # An object's attributes, and one of them with its value.


def gains_since(before: Snapshot) -> list[Gain]:
    """The attributes that were missing, None, False or empty, and now are not."""
    empty = {id(container) for container, content in before.containers if not content}
    return [
        (attributes, name, copy.copy(value) if id(value) in empty else value)
        for attributes, old in before.containers
        if id(attributes) in before.objects
        for name, value in attributes.items()
        if (old.get(name) is None or old[name] is False or id(old[name]) in empty)
        and (len(value) if id(value) in empty else value is not old.get(name))
    ]


def ids_in(value: object) -> list[int]:
    return list(map(id, contents_of(value) if isinstance(value, (list, dict)) else [value]))


def shapes_in(output: object) -> dict[str, object]:
    return {path: getattr(leaf, "shape", type(leaf)) for path, leaf in leaves(output).items()}


def restore_with(before: Snapshot, gains: list[Gain]) -> None:
    before.restore()
    for attributes, name, value in gains:
        attributes[name] = value


def is_data(value: object) -> bool:
    """Rather than a handle or a flag. Making it may have been the very work."""
    if isinstance(value, dict):
        return any(map(is_data, value.values()))
    return isinstance(value, (float, str, bytes, list, tuple, set)) or hasattr(value, "__array__")


def restore_but_set_up(before: Snapshot, work: Work) -> dict[str, bool]:
    """After a first call. A gain is set-up if a second call leaves it alone and still does the
    work, and if it is not the result itself. Gives their names, and whether each is data."""
    results, kept = [r for r in tree_leaves(work.first_output) if r is not None], list[Gain]()

    def is_result(value: object) -> bool:
        held = (leaf for leaf in tree_leaves(value) if not isinstance(leaf, bool))
        return any(identical(leaf, result) for leaf in held for result in results)

    if gains := [gain for gain in gains_since(before) if not is_result(gain[2])]:
        restore_with(before, gains)
        ids = [ids_in(value) for _, _, value in gains]
        with contextlib.suppress(*FAILURES):
            if shapes_in(work.call(*work.arguments())) == shapes_in(work.first_output):
                pairs = zip(gains, ids, strict=True)
                kept = [gain for gain, old in pairs if ids_in(gain[0].get(gain[1])) == old]
    restore_with(before, kept)
    return {name: is_data(value) for _, name, value in kept}

"""New inputs for work that is being timed, with all that was set up once left in place."""

import torch
from torch.utils._pytree import tree_leaves

from ...core.prepared import Prepared
from ...core.scope import Scope
from ...values.kinds import identical, is_plain


def renewable(arguments: Scope) -> Scope:
    """Dense tensors, and lists and dicts of them. Other objects may have been costly to start."""
    return {
        name: value
        for name, value in arguments.items()
        if (held := tree_leaves(value)) and all(torch.is_tensor(t) and is_plain(t) for t in held)
    }


def form_of_leaves(value: object) -> list[object]:
    return [getattr(leaf, "shape", None) for leaf in tree_leaves(value)]


def renew_inputs(prepared: Prepared, offset: int) -> bool:
    """Whether any could be drawn anew. What comes from weights or `let` alone stays."""
    old, old_scope, first = prepared.inputs, dict(prepared.scope), prepared.draw
    if prepared.trains or not first.inputs or not (known := renewable(old.arguments)):
        return False
    draw = first.reseeded(offset)
    drawn = renewable(draw.inputs)
    # Other shapes or scalars would be other work, and could make a backend build again.
    if any(form_of_leaves(v) != form_of_leaves(first.inputs[k]) for k, v in drawn.items()):
        return False
    draw.inputs, trainable = first.inputs | drawn, prepared.trainable
    prepared.load(draw)
    prepared.draw, new = first, prepared.inputs.arguments

    def is_new(name: str) -> bool:
        if name not in known or name not in old.added:
            return name in known and name in drawn
        return not all(map(identical, tree_leaves(known[name]), tree_leaves(new[name])))

    kept = {name: value for name, value in old.arguments.items() if not is_new(name)}
    new |= kept
    prepared.scope |= {name: old_scope[name] for name in kept}
    used = set(map(id, tree_leaves(kept)))
    prepared.trainable += [tensor for tensor in trainable if id(tensor) in used]
    prepared.inputs.overwritten += [pair for pair in old.overwritten if id(pair[0]) in used]
    prepared.bind_arguments()
    return len(kept) < len(new)

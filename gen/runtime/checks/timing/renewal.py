"""New inputs for work that is being timed, with all that was set up once left in place."""

import torch
from torch.utils._pytree import tree_leaves

from ...core.draw import Draw, is_same_tree
from ...core.prepared import Prepared
from ...core.scope import Scope
from ...values.kinds import is_plain


def renewable(arguments: Scope) -> Scope:
    """Dense tensors, and lists and dicts of them. Other objects may have been costly to start."""
    return {
        name: value
        for name, value in arguments.items()
        if (held := tree_leaves(value)) and all(torch.is_tensor(t) and is_plain(t) for t in held)
    }


def renew_inputs(prepared: Prepared, draw: Draw, names: set[str]) -> bool:
    """Takes these of the draw's inputs, and tells whether the call then gets any new value."""
    old, old_scope, first = prepared.inputs, dict(prepared.scope), prepared.draw
    trainable = prepared.trainable
    prepared.load(draw)
    prepared.draw, new = first, prepared.inputs.arguments

    def is_new(name: str) -> bool:
        if name not in old.added:
            return name in names
        return name in renewable(old.arguments) and not is_same_tree(old.arguments[name], new[name])

    kept = {name: value for name, value in old.arguments.items() if not is_new(name)}
    new |= kept
    prepared.scope |= {name: old_scope[name] for name in kept}
    used = set(map(id, tree_leaves(kept)))
    prepared.trainable += [tensor for tensor in trainable if id(tensor) in used]
    prepared.inputs.overwritten += [pair for pair in old.overwritten if id(pair[0]) in used]
    prepared.bind_arguments()
    return len(kept) < len(new) or not names.isdisjoint(prepared.variant.arguments())

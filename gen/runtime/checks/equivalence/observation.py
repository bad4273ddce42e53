"""Running a variant once, and saving all that it gave and changed."""

import copy
from dataclasses import dataclass, field

import torch

from ...core.devices import random_state
from ...core.draw import Draw
from ...core.prepared import Prepared
from ...values.snapshot import identical
from ...values.trees import Leaves, leaves, tensors_in


@dataclass
class Observation:
    """By part, then by path. All of it is copied to the CPU: a later call may reuse memory."""

    values: dict[str, Leaves] = field(default_factory=dict)
    before: dict[str, Leaves] = field(default_factory=dict)  # Kept only in training.
    changed: dict[str, set[str]] = field(default_factory=dict)
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    replaced: set[str] = field(default_factory=set)
    skipped_steps: int = 0
    random_state: int | None = None  # Set if the work drew random numbers.
    draws_apart: bool = False  # Whether its environment draws other numbers.


def save_leaves(found: Leaves) -> Leaves:
    saved: Leaves = {}
    for path, leaf in found.items():
        if isinstance(leaf, torch.Tensor) and leaf.is_nested:
            saved |= save_leaves(leaves(leaf.unbind(), path))
        elif isinstance(leaf, torch.Tensor):
            tensor = leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()
            saved[path] = tensor.to("cpu", copy=True).resolve_conj()
        elif hasattr(leaf, "__array__") and leaf.__array__().dtype.kind in "biufc":
            saved[path] = torch.from_numpy(leaf.__array__().copy())
        elif isinstance(leaf, (set, list, dict)):
            saved[path] = copy.copy(leaf)
        else:
            saved[path] = leaf
    return saved


def input_leaves(prepared: Prepared) -> Leaves:
    found: Leaves = {}
    # Fresh inputs differ from the first ones without any call having changed them.
    if not prepared.has_fresh_inputs:
        for name, value in prepared.inputs.shared.items():
            found |= leaves(value, name)
    return found


def state_leaves(prepared: Prepared) -> Leaves:
    """Parameters and buffers. A name with a space is anything else that a call can change."""
    named = prepared.weights.state()
    found, registered = Leaves(named), set(named.values())
    for name, tensor in tensors_in(prepared.weights.model).items():
        if tensor not in registered:
            found[f"attribute {name[1:]}"] = tensor
    for name, value in prepared.inputs.derived.items():
        found |= tensors_in(value, f"let {name}")
    for name, value in prepared.inputs.shared.items():
        named |= tensors_in(value, name)
    ends = {k: v for k, v in named.items() if v.is_leaf and v.requires_grad}
    return found | {f"gradient of {k}": v.grad for k, v in ends.items()}


def collect_gradients(prepared: Prepared) -> Leaves:
    for made, cut in prepared.inputs.links:
        if cut.grad is not None:
            made.backward(cut.grad, retain_graph=True)
    named = prepared.weights.state()
    for name, value in (prepared.inputs.derived | prepared.inputs.shared).items():
        named |= tensors_in(value, f"input {name}")
    return {k: v.grad for k, v in named.items() if v.is_leaf and v.grad is not None}


def observe(
    prepared: Prepared, draw: Draw, backward: bool, after: Draw | None = None
) -> Observation:
    """With `after`, it first runs on that, and keeps what it remembers."""
    prepared.start(after or draw, backward, compared=True)
    if after:
        with prepared.entered():
            prepared.forward()
        prepared.feed(draw)
    seen = Observation(replaced=prepared.inputs.replaced)

    def mutable_parts() -> dict[str, Leaves]:
        if backward:
            return {}
        return {"inputs": input_leaves(prepared), "state": state_leaves(prepared)}

    before = {part: save_leaves(found) for part, found in mutable_parts().items()}
    seen.before = before if prepared.trains else {}
    drawn = random_state(prepared.device)
    with prepared.entered():
        output, root = prepared.forward(), "loss" if prepared.trains else "output"
        seen.values["output"] = save_leaves({} if output is None else leaves(output, root))
        for path, tensor in tensors_in(output, "output").items():
            if tensor.layout == torch.strided and not tensor.is_nested:
                seen.strides[path] = tensor.stride()
        if backward:
            prepared.backward(output)
            seen.values["gradients"] = save_leaves(collect_gradients(prepared))
    if (state := random_state(prepared.device)) != drawn:
        seen.random_state = state
    for part, found in mutable_parts().items():
        old, new = before[part], save_leaves(found)
        seen.values[part] = new
        moved = {k for k in old.keys() & new if not identical(old[k], new[k])}
        seen.changed[part] = moved | old.keys() ^ new.keys()
    return seen

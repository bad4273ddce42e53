"""Running a variant once, and saving all that it gave and changed."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch

from ..core.devices import random_state
from ..core.draw import Draw
from ..core.prepared import Prepared
from ..core.scope import Table
from ..core.snapshot import identical
from ..core.trees import leaves, tensors_in


@dataclass
class Observation:
    """By part, then by path. All of it is copied to the CPU: a later call may reuse memory."""

    values: dict[str, Table] = field(default_factory=dict)
    before: dict[str, Table] = field(default_factory=dict)  # Kept only in training.
    changed: dict[str, set[str]] = field(default_factory=dict)
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    replaced: set[str] = field(default_factory=set)
    skipped_steps: int = 0
    random_state: int | None = None  # Set if the work drew random numbers.
    draws_apart: bool = (
        False  # Whether its environment draws others than the baseline's.
    )


def save_leaves(found: Table) -> Table:
    saved: Table = {}
    for path, leaf in found.items():
        if isinstance(leaf, torch.Tensor) and leaf.is_nested:
            saved |= save_leaves(leaves(leaf.unbind(), path))
        elif isinstance(leaf, torch.Tensor):
            tensor = (
                leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()
            )
            saved[path] = tensor.to("cpu", copy=True).resolve_conj()
        elif hasattr(leaf, "__array__") and leaf.__array__().dtype.kind in "biufc":
            saved[path] = torch.from_numpy(leaf.__array__().copy())
        else:
            saved[path] = (
                copy.copy(leaf) if isinstance(leaf, (set, list, dict)) else leaf
            )
    return saved


def input_leaves(prepared: Prepared) -> Table:
    found: Table = {}
    for name, value in prepared.inputs.items():
        found |= leaves(value, name)
    return found


def state_leaves(prepared: Prepared) -> Table:
    """Parameters and buffers. A name with a space is anything else that a call can change."""
    named = prepared.state()
    found, registered = dict[str, Any](named), set(named.values())
    for name, tensor in tensors_in(prepared.model).items():
        if tensor not in registered:
            found[f"attribute {name[1:]}"] = tensor
    for name, value in prepared.derived.items():
        found |= tensors_in(value, f"let {name}")
    for name, value in prepared.inputs.items():
        named |= tensors_in(value, name)
    return found | {
        f"gradient of {k}": v.grad
        for k, v in named.items()
        if v.is_leaf and v.requires_grad
    }


def collect_gradients(prepared: Prepared) -> Table:
    for made, cut in prepared.links:
        if cut.grad is not None:
            made.backward(cut.grad, retain_graph=True)
    named = prepared.state()
    for name, value in (prepared.derived | prepared.inputs).items():
        named |= tensors_in(value, f"input {name}")
    return {k: v.grad for k, v in named.items() if v.is_leaf and v.grad is not None}


def observe(
    prepared: Prepared, draw: Draw, with_backward: bool, after: Draw | None = None
) -> Observation:
    """With `after`, it first runs on that, and keeps what it remembers."""
    prepared.start(after or draw, with_backward, is_compared=True)
    if after:
        with prepared.entered():
            prepared.forward()
        prepared.feed(draw)
    seen = Observation(replaced=prepared.replaced)

    def mutable_parts() -> dict[str, Table]:
        if with_backward:
            return {}
        # Fresh inputs differ from the first ones without any call having changed them.
        is_fresh = getattr(prepared, "has_fresh_inputs", False)
        return {
            "inputs": {} if is_fresh else input_leaves(prepared),
            "state": state_leaves(prepared),
        }

    before = {part: save_leaves(found) for part, found in mutable_parts().items()}
    seen.before = before if prepared.trains else {}
    drawn = random_state(prepared.device)
    with prepared.entered():
        output: Any = prepared.forward()
        found = (
            {}
            if output is None
            else leaves(output, "loss" if prepared.trains else "output")
        )
        seen.values["output"] = save_leaves(found)
        for path, tensor in tensors_in(output, "output").items():
            if tensor.layout == torch.strided and not tensor.is_nested:
                seen.strides[path] = tensor.stride()
        if with_backward:
            prepared.backward(output)
            seen.values["gradients"] = save_leaves(collect_gradients(prepared))
    if (state := random_state(prepared.device)) != drawn:
        seen.random_state = state
    for part, found in mutable_parts().items():
        old, new = before[part], save_leaves(found)
        seen.values[part] = new
        seen.changed[part] = old.keys() ^ new.keys()
        seen.changed[part] |= {
            k for k in old.keys() & new if not identical(old[k], new[k])
        }
    return seen

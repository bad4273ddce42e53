"""Running a variant once, and saving all that it gave and changed."""

import copy
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from ...core.devices import random_state
from ...core.draw import Draw
from ...core.errors import own_work
from ...core.prepared import Prepared, differentiable
from ...judge.elements import Elements
from ...judge.verdict import is_far_from
from ...values.generators import generators_in
from ...values.kinds import Sparse, identical, is_plain, kind_of
from ...values.trees import Leaves, Tensors, leaves, tensors_in

# What a backward must leave alone, beside the inputs.
UPSTREAM, OWN_OUTPUT = "the gradient from above", "the output after backward"


def bytes_of(tensor: torch.Tensor) -> int:
    is_sparse = isinstance(kind_of(tensor), Sparse)
    return (tensor._nnz() if is_sparse else tensor.numel()) * tensor.element_size()


@dataclass
class Observation:
    """By part, then by path. On the CPU, and in memory that no later call can change."""

    values: dict[str, Leaves] = field(default_factory=dict)
    before: dict[str, Leaves] = field(default_factory=dict)  # Kept only in training.
    changed: dict[str, set[str]] = field(default_factory=dict)
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    shares: dict[str, list[str]] = field(default_factory=dict)  # Memory, of each output.
    replaced: set[str] = field(default_factory=set)
    outside: list[str] = field(default_factory=list)  # Weights that are no copies, by first use.
    skipped_steps: int = 0
    random_state: int | None = None  # Set if the work drew random numbers.

    def views(self) -> list["Observation"]:
        """All that must agree with the baseline: a side of several processes has more than one."""
        return [self]

    def remark(self, part: str, path: str, expected: object) -> str:
        """On where, within its side, that value is wrong."""
        return ""

    def copied_bytes(self) -> int:
        fresh = [self.values.get("output"), self.values.get("gradients")]
        fresh += [
            {k: self.values[part].get(k) for k in paths} for part, paths in self.changed.items()
        ]
        return sum(map(bytes_of, tensors_in(fresh).values()))


@own_work("save a value")
def save_leaves(found: Leaves, known: Leaves | None = None, is_final: bool = False) -> Leaves:
    """What is as in `known` is taken from there. What `is_final` is not copied."""
    saved: Leaves = {}
    for path, leaf in found.items():
        if hasattr(leaf, "__array__") and not isinstance(leaf, (torch.Tensor, numbers.Number)):
            if (array := leaf.__array__()).dtype.kind in "biufc":
                leaf = torch.from_numpy(array.copy()) if array.ndim else array[()]
        if not isinstance(leaf, torch.Tensor):
            saved[path] = copy.copy(leaf) if isinstance(leaf, (set, list, dict)) else leaf
            continue
        for suffix, part in kind_of(leaf).parts(leaf.detach()).items():
            here, old = part.cpu(), (known or {}).get(path + suffix)
            if not (identical(old, here) or (is_final and is_widened(here, old))):
                old = here if is_final or here is not part else here.clone()
            saved[path + suffix] = old
    return saved


def is_widened(wide: object, old: object) -> bool:
    """As a referee's inputs are the drawn ones."""
    if not (isinstance(wide, torch.Tensor) and isinstance(old, torch.Tensor)):
        return False
    is_alike = (
        is_plain(wide) and is_plain(old) and (wide.shape, wide.device) == (old.shape, old.device)
    )
    if not (is_alike and wide.dtype == torch.double and old.dtype == torch.float):
        return False
    return all(
        torch.equal(*pair) for pair in Elements(wide.detach(), old.detach()).chunks(finite=False)
    )


def memory_shared(output: Leaves, inputs: Leaves) -> dict[str, list[str]]:
    owners: dict[int, list[str]] = {}
    for path, leaf in (inputs | output).items():
        if torch.is_tensor(leaf) and leaf.numel() and (home := kind_of(leaf).home(leaf)):
            owners.setdefault(home, []).append(path)
    return {
        k: [o for o in paths if o != k] for paths in owners.values() for k in paths if k in output
    }


def by_name(values: Leaves) -> Leaves:
    return {k: v for name, value in values.items() for k, v in leaves(value, name).items()}


def gradient_of(leaf: torch.Tensor) -> torch.Tensor | None:
    is_sparse_form = leaf.grad is not None and leaf.grad.is_sparse and not leaf.is_sparse
    return leaf.grad.to_dense() if leaf.grad is not None and is_sparse_form else leaf.grad


def state_leaves(prepared: Prepared) -> Leaves:
    """Parameters and buffers. A name with a space is anything else that a call can change."""
    named = prepared.weights.state()
    found, registered = Leaves(named), set(named.values())
    for name, tensor in tensors_in(prepared.weights.model).items():
        if tensor not in registered:
            found[f"attribute {name[1:]}"] = tensor
    for name, value in prepared.inputs.derived.items():
        found |= tensors_in(value, f"let {name}")
    if prepared.with_backward:  # Then they are a part of their own.
        return found
    for name, value in prepared.inputs.shared.items():
        named |= tensors_in(value, name)
    ends = {k: v for k, v in named.items() if v.is_leaf and v.requires_grad}
    return found | {f"gradient of {k}": gradient_of(v) for k, v in ends.items()}


def weights_and_inputs(prepared: Prepared) -> Tensors:
    """By the names of their gradients."""
    named = prepared.weights.state()
    for name, value in (prepared.inputs.derived | prepared.inputs.shared).items():
        named |= tensors_in(value, f"input {name}")
    return named


def collect_gradients(prepared: Prepared) -> Leaves:
    for made, cut in prepared.inputs.links:
        if cut.grad is not None:
            made.backward(cut.grad, retain_graph=True)
    named = weights_and_inputs(prepared)
    return {k: gradient_of(v) for k, v in named.items() if v.is_leaf and v.grad is not None}


def first_values(prepared: Prepared, draw: Draw) -> dict[str, Leaves]:
    """Of what a call can change. Most of it lies in the draw or the snapshot already."""
    state, saved = state_leaves(prepared), {id(t): kept for t, _, kept in prepared.initial.tensors}
    outside = (found.before for found in prepared.weights.outside.kept.values())
    saved |= {id(t): kept for snapshot in outside for t, _, kept in snapshot.tensors}
    known = {path: saved.get(id(tensor)) for path, tensor in state.items()}
    for name in prepared.inputs.derived:
        known |= tensors_in(draw.values[name], f"let {name}")
    found = {"inputs": {}, "state": save_leaves(state, known)}
    # Fresh inputs differ from the first ones without any call having changed them.
    if not prepared.has_fresh_inputs:
        inputs, drawn = by_name(prepared.inputs.shared), by_name(draw.inputs)
        if prepared.settings.widen:
            inputs |= {k: v for k, v in drawn.items() if is_widened(inputs.get(k), v)}
        found["inputs"] = save_leaves(inputs, drawn)
    return found


@dataclass
class History:
    """The calls around the one that is observed. The variant keeps what it remembers of them."""

    earlier: Sequence[Draw] = ()

    def call(self, prepared: Prepared) -> None:
        with prepared.entered():
            prepared.forward()

    def move_on(self, prepared: Prepared, draw: Draw) -> None:
        prepared.feed(draw)

    def lead_up(self, prepared: Prepared, draw: Draw, backward: bool) -> None:
        first, *rest = *self.earlier, draw
        prepared.start(first, backward, compared=True)
        for following in rest:
            self.call(prepared)
            self.move_on(prepared, following)

    def follow_up(self, prepared: Prepared) -> None:
        """Before its output is saved, and before its backward."""

    def seen_earlier(self, part: str) -> Leaves:
        """What of the earlier calls is judged too."""
        return {}


def overwritten_by_backward(
    prepared: Prepared, output: object, upstream: list[torch.Tensor], saved: Leaves
) -> Leaves:
    if not upstream:
        return {}
    ends = differentiable(output).items()
    drawn = (prepared.draw.upstream_gradient(*end) for end in ends)
    now = save_leaves({f"output{path}": end for path, end in ends}, saved, is_final=True)
    return {
        UPSTREAM: not all(map(identical, drawn, upstream)),
        OWN_OUTPUT: any(path in saved and leaf is not saved[path] for path, leaf in now.items()),
    }


def prefer_odd_first_call(prepared: Prepared, draw: Draw, seen: Observation) -> None:
    """The watched call came first, and must not hide a fault that only a first call has."""
    first_call, prepared.discovery.first_call = prepared.discovery.first_call, None
    if not first_call or first_call[0] is not draw or first_call[1] is None:
        return
    first = save_leaves(leaves(first_call[1], "output"), seen.values["output"], is_final=True)
    if is_far_from(first, seen.values["output"]):
        # Under a watch torch may take another path, so only a second watched call can tell.
        again = leaves(prepared.discovery.output_again(prepared, draw), "output")
        if is_far_from(first, save_leaves(again, is_final=True)):
            seen.values["output"] = first


def prefixes_of(path: str) -> list[str]:
    return [path[: end.start()] for end in re.finditer(r"\.|$", path)]


def without_handles(now: Leaves, old: Leaves) -> Leaves:
    """An object that an input opens on first use, as a file, is no change of its value."""
    held = {path for k in old for path in prefixes_of(k) if path != k or old[k] is not None}
    gained = {next((p for p in prefixes_of(k) if p not in held), "") for k in now.keys() - held}
    for path in (path for path in gained if re.search(r"\.\w+$", path)):
        inside = {k: v for k, v in now.items() if path in prefixes_of(k)}
        is_object = path not in inside or type(inside[path]).__module__ != "builtins"
        if is_object and not any(hasattr(leaf, "__array__") for leaf in inside.values()):
            now = {k: v for k, v in now.items() if k not in inside}
            now |= {path: None} if path in old else {}
    return now


def observe(
    prepared: Prepared,
    draw: Draw,
    backward: bool,
    history: History | None = None,
    like: Observation | None = None,
) -> Observation:
    """It shares memory with `like`."""
    history = history or History()
    history.lead_up(prepared, draw, backward)
    seen, known = Observation(replaced=prepared.inputs.replaced), like.values if like else {}
    is_final = bool(prepared.settings.widen)  # A referee is run once.
    before = {} if backward and prepared.trains else first_values(prepared, draw)
    seen.outside, marks = prepared.weights.outside_names(), Leaves()
    seen.before = before if prepared.trains else {}
    own = generators_in([prepared.weights.everything(), prepared.inputs.arguments])
    drawn = random_state(prepared.device, own)
    with prepared.entered():
        output, root = prepared.forward(), "loss" if prepared.trains else "output"
        history.follow_up(prepared)
        found = {} if output is None else leaves(output, root)
        seen.values["output"] = save_leaves(found, known.get("output"), is_final and not backward)
        seen.strides = {
            k: v.stride()
            for k, v in found.items()
            if torch.is_tensor(v) and v.layout == torch.strided and not v.is_nested
        }
        seen.shares = memory_shared(found, by_name(prepared.inputs.shared))
        if backward:
            upstream = prepared.backward(output)
            marks = overwritten_by_backward(prepared, output, upstream, seen.values["output"])
            gradients = collect_gradients(prepared)
            seen.values["gradients"] = save_leaves(gradients, known.get("gradients"), is_final)
    if (state := random_state(prepared.device, own)) != drawn:
        seen.random_state = state
    for part, old in before.items():
        now = (
            state_leaves(prepared)
            if part == "state"
            else without_handles(by_name(prepared.inputs.shared), old) if old else {}
        )
        new = seen.values[part] = save_leaves(now, old, is_final)
        moved = {k for k in old.keys() & new if not identical(old[k], new[k])}
        seen.changed[part] = moved | old.keys() ^ new.keys()
    if marks:
        seen.values["inputs"] |= {k: "overwritten" if v else "left alone" for k, v in marks.items()}
        seen.changed["inputs"] |= {name for name in marks if marks[name]}
    for part, values in seen.values.items():
        values |= history.seen_earlier(part)
    if not history.earlier:
        prefer_odd_first_call(prepared, draw, seen)
    prepared.release()
    return seen

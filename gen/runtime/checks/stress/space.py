"""What the spec lets a probe change in its inputs, and making those changes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core.devices import seed_all
from ...core.draw import SHARED_SCOPE, Draw
from ...core.scope import Formula, Scope, evaluate, wanted
from ...core.seeds import FOLLOWING_OFFSET, TRIAL_STRIDE
from ...values.copying import Copier
from ...values.kinds import is_plain
from .changes import EXTREMES, LAYOUTS, ORDERS, TENSOR_CHANGES, is_suited, strided
from .probes import Probe, amounts_of, spell_probe


class Edit(TypedDict):
    """One change to one input, as it was made."""

    name: str
    kind: str
    amounts: list[float]
    bounds: list[float]  # To which its values were then held.
    leaves: list[int] | None  # If the input is no tensor, which of its leaves.
    is_layout: bool


@dataclass
class Space:
    drawn: dict[str, Sequence[object]] = field(default_factory=dict)  # With each one's range.
    filled: Sequence[str] = ()  # Their values are fixed, and their layout is not.
    packed: Sequence[str] = ()  # They have a memory format of their own.
    sizes: dict[str, int] = field(default_factory=dict)  # In how many dimensions each stands.
    built_from: Sequence[str] = ()  # The params that preparing a variant takes.
    follow: Formula | None = None  # Makes the inputs that are computed from others.
    listed: Sequence[str] = ()  # Expressions whose floating tensors may be varied.

    def allows(self, name: str, kind: str, tensor: object) -> bool:
        if not (torch.is_tensor(tensor) and is_plain(tensor) and tensor.numel()):
            return False
        is_floating = tensor.is_floating_point() or tensor.is_complex()
        is_free = name in self.drawn or (name in self.listed and is_floating)
        if kind == "displaced":  # It keeps the values, the strides and the alignment.
            is_allowed = tensor.stride() == torch.empty_like(tensor, device="meta").stride()
        elif kind in LAYOUTS:
            is_allowed = is_free or (name in self.filled and kind != "expanded")
            is_allowed &= name not in self.packed
        elif kind in EXTREMES:
            is_allowed = bool(self.drawn.get(name))
        else:
            is_allowed = is_free and (is_floating or kind in ORDERS)
        return is_allowed and is_suited(kind, tensor)

    def targets(self, kind: str, inputs: Scope) -> list[str]:
        return [
            name
            for name, value in inputs.items()
            if any(self.allows(name, kind, leaf) for leaf in tree_leaves(value))
        ]

    def bounds(self, name: str, scope: Scope) -> list[float]:
        """The least and the greatest value in its range, if it has one."""
        if not (given := self.drawn.get(name)):
            return []
        low, high = (evaluate(bound, scope) for bound in given)
        if not scope[name].is_floating_point():
            return [int(low), int(high) - 1]
        ends = torch.tensor([high, low], dtype=scope[name].dtype)
        return [float(low), float(ends[0].nextafter(ends[1]))]

    def edit(self, name: str, kind: str, amount: Any, inputs: Scope, values: Scope) -> Edit:
        value, bounds = inputs[name], self.bounds(name, SHARED_SCOPE | values | inputs)
        amounts = bounds if kind in EXTREMES else [] if amount is None else [amount]
        is_held = kind not in ORDERS | EXTREMES | LAYOUTS
        leaves = tree_leaves(value)
        places = [index for index, leaf in enumerate(leaves) if self.allows(name, kind, leaf)]

        def changed(tensor: torch.Tensor) -> torch.Tensor:
            if not any(tensor is leaves[index] for index in places):
                return tensor
            made = TENSOR_CHANGES[kind](tensor.detach(), *amounts)
            if kind in LAYOUTS:
                return made.requires_grad_(tensor.requires_grad)
            # In place, which keeps its memory format and its views.
            tensor.detach().copy_(made.clamp(*bounds) if bounds and is_held else made)
            return tensor

        inputs[name] = tree_map_only(torch.Tensor, changed, value)
        return Edit(
            name=name,
            kind=kind,
            amounts=amounts,
            bounds=bounds if is_held else [],
            leaves=None if torch.is_tensor(value) else places,
            is_layout=kind in LAYOUTS,
        )

    def twisted(self, first: Draw, probe: Probe, later: int = 0) -> tuple[Draw, list[Edit | None]]:
        """A draw for the probe, and its edits in order, with None where `follow` came."""
        amounts = amounts_of(probe)
        draw = first.reseeded(TRIAL_STRIDE * (amounts.get("number", 0) + later + 1))
        draw.title += f"; {spell_probe(probe)}"
        if "strided" in amounts:
            draw = replace(draw, lay_out_gradient=strided)
        changes = [change for change in probe if change.kind in TENSOR_CHANGES]
        if not changes:
            return draw, []
        inputs, edits = Copier().tree(draw.inputs), list[Edit | None]()
        edit = functools.partial(self.edit, inputs=inputs, values=draw.values)
        sources = wanted(self.follow) if self.follow else ()
        # A layout comes last, as no other change can write to an expanded tensor.
        changes.sort(key=lambda change: change.kind in LAYOUTS)
        edits += [edit(*change) for change in changes if change.target in sources]
        if edits:
            seed_all(draw.seed + FOLLOWING_OFFSET)
            inputs |= evaluate(self.follow, SHARED_SCOPE | draw.values | inputs)
            edits.append(None)
        edits += [edit(*change) for change in changes if change.target not in sources]
        draw.supervisor.share_inputs(("probe", draw.title, later), inputs)
        return replace(draw, inputs=inputs), edits

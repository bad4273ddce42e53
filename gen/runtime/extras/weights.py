"""How a variant's model gets the baseline's weights."""

import contextlib

import torch

from ..core.errors import FAILURES, Refusal
from ..core.prepared import Prepared
from ..values.kinds import kind_of
from ..values.trees import Tensors, unwrapped


class ByName:
    def needs(self) -> set[str]:
        return set()

    def values_for(self, prepared: Prepared, theirs: Tensors, tied: dict[str, str]) -> Tensors:
        """By the variant's names. It also sets how gradients are translated, if they must be."""
        weights = prepared.weights
        ours = weights.copied_state()
        own_names = {k: k for k in ours} | weights.tied_names()
        their_names = {k: k for k in theirs} | tied
        their_names = {unwrapped(k): first for k, first in their_names.items()} | their_names
        sources = {name: name for name in ours if name in theirs}
        for name, first in own_names.items():
            if source := their_names.get(name) or their_names.get(unwrapped(name)):
                sources.setdefault(first, source)
        if any(own != source for own, source in sources.items()):
            # Of two untied copies, the first is held to the gradient of the tied weight.
            names = {source: own for own, source in reversed(sources.items())}
            weights.translate = lambda named: {names.get(k, k): v for k, v in named.items()}
        return {own: theirs[source] for own, source in sources.items()}

    def apply(self, prepared: Prepared) -> None:
        baseline = None
        # Its own results tell of a failure, and nothing is compared with it.
        with contextlib.suppress(*FAILURES):
            baseline = prepared.baseline() if prepared.baseline else None
        prepared.announce()
        if baseline is None:
            return
        baseline.initial.restore()
        theirs, own = baseline.weights.copied_state(), prepared.variant.model
        values = self.values_for(prepared, theirs, baseline.weights.tied_names())
        if own and "model" in own.needs():
            return
        is_required = prepared.draw.recipe.needs_same_weights()
        for name, tensor in prepared.weights.copied_state().items():
            value = values.get(name)
            if value is not None and value.shape == tensor.shape:
                kind_of(tensor).fill(tensor, value)
            elif is_required and isinstance(tensor, torch.nn.Parameter) and tensor.numel():
                found = "none" if value is None else f"shape {tuple(value.shape)}"
                raise Refusal(
                    f"parameter {name} {tuple(tensor.shape)} needs a value, and the"
                    f" baseline gives {found}; set `weights` to in_order or an"
                    f" expression over these: {', '.join(list(theirs)[:12])}"
                )

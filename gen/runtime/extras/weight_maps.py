"""Weights that a variant names or arranges in a way of its own."""

from dataclasses import dataclass

import torch

from ..core.errors import Refusal
from ..core.prepared import Prepared
from ..core.scope import Formula, evaluate, wanted
from ..values.trees import Tensors
from .weights import ByName


class InOrder(ByName):
    """Parameters with parameters and buffers with buffers, as they were declared."""

    def values_for(self, prepared: Prepared, theirs: Tensors, tied: dict[str, str]) -> Tensors:
        def names_in(side: Tensors, are_parameters: bool) -> list[str]:
            kinds = {k: isinstance(v, torch.nn.Parameter) for k, v in side.items()}
            return [k for k in side if side[k].numel() and kinds[k] == are_parameters]

        sides = theirs, prepared.weights.copied_state()
        pairs = dict(zip(*(names_in(side, True) for side in sides), strict=False))
        buffers = [names_in(side, False) for side in sides]
        if len(buffers[0]) == len(buffers[1]):
            pairs |= zip(*buffers, strict=True)

        def translate(named: Tensors) -> Tensors:
            return {pairs.get(k, f"baseline.{k}"): v for k, v in named.items()}

        prepared.weights.translate = translate
        return translate(theirs)


@dataclass
class Rearranged(ByName):
    arrange: Formula

    def needs(self) -> set[str]:
        return set(wanted(self.arrange))

    def values_for(self, prepared: Prepared, theirs: Tensors, tied: dict[str, str]) -> Tensors:
        def rearrange(named: Tensors) -> Tensors:
            named = named | {name: named[first] for name, first in tied.items() if first in named}
            with torch.no_grad():
                found = evaluate(self.arrange, prepared.scope | {"baseline": named})
            if not isinstance(found, dict):
                raise Refusal(f"weights must give a dict, not {type(found).__name__}")
            own_tied = prepared.weights.tied_names()
            return {own_tied.get(name) or name: value for name, value in found.items()}

        def filled(value: float, names: Tensors) -> Tensors:
            """With `value` in these tensors, and zeros in the rest."""
            return {
                k: torch.full_like(v, value if k in names else 0, device="cpu")
                for k, v in theirs.items()
            }

        def translate(named: Tensors) -> Tensors:
            without, reached = (rearrange(filled(value, named)) for value in (0, 1))
            found = rearrange(filled(0, named) | named)
            return {k: v.cpu() for k, v in found.items() if (without[k] != reached[k]).any()}

        # Gradients go the same way, which is right only if no value is computed.
        floating = {k: v for k, v in theirs.items() if v.is_floating_point()}
        low, high = (rearrange(filled(value, floating)) for value in (-3, 5))
        for name in low:
            is_moved = (low[name] == -3) & (high[name] == 5)
            if not (is_moved | (low[name] == high[name])).all():
                raise Refusal(f"weights may only rearrange values, but it computes {name}")
        ours = prepared.weights.copied_state()
        if strangers := low.keys() - ours.keys():
            raise Refusal(f"weights names {min(strangers)}, but the model has {list(ours)}")
        prepared.weights.translate = translate
        return rearrange(theirs)

"""How a variant's model gets the baseline's weights."""

import contextlib

import torch

from ..core.errors import FAILURES, Refusal
from ..core.prepared import Prepared
from ..values.trees import Tensors


class ByName:
    def needs(self) -> set[str]:
        return set()

    def values_for(self, prepared: Prepared, theirs: Tensors) -> Tensors:
        """By the variant's names. A subclass also sets how gradients are translated."""
        return theirs

    def apply(self, prepared: Prepared) -> None:
        baseline = None
        # Its own results tell of a failure, and nothing is compared with it.
        with contextlib.suppress(*FAILURES):
            baseline = prepared.baseline() if prepared.baseline else None
        prepared.announce()
        if baseline is None:
            return
        baseline.initial.restore()
        theirs, own = baseline.weights.state(), prepared.variant.model
        values = self.values_for(prepared, theirs)
        if own and "model" in own.needs():
            return
        is_required = any(check.name == "equivalence" for check in prepared.draw.scenario.checks)
        for name, tensor in prepared.weights.state().items():
            value = values.get(name)
            if value is not None and value.shape == tensor.shape:
                tensor.detach().copy_(value)
            elif is_required and isinstance(tensor, torch.nn.Parameter) and tensor.numel():
                found = "none" if value is None else f"shape {tuple(value.shape)}"
                raise Refusal(
                    f"parameter {name} {tuple(tensor.shape)} needs a value, and the"
                    f" baseline gives {found}; set `weights` to in_order or an"
                    f" expression over these: {', '.join(list(theirs)[:12])}"
                )

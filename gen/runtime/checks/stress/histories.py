"""The calls that go before and after the one that is judged. Both sides make the same."""

from dataclasses import dataclass

import torch

from ...core.draw import Draw
from ...core.prepared import Prepared
from ...values.kinds import identical, is_plain
from ...values.trees import leaves
from ..equivalence.observation import History


def can_refill(old: object, new: object) -> bool:
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return identical(old, new)
    return is_plain(old) and is_plain(new) and old.shape == new.shape and 0 not in old.stride()


@dataclass
class EarlierCalls(History):
    """Whole calls, with their backward."""

    def call(self, prepared: Prepared) -> None:
        with prepared.entered():
            output = prepared.forward()
            if prepared.with_backward:
                prepared.backward(output)

    def move_on(self, prepared: Prepared, draw: Draw) -> None:
        if prepared.trains:  # Its steps went on from one another; what `code` holds remains.
            prepared.start(draw, prepared.with_backward, compared=True)
        else:
            prepared.feed(draw)


@dataclass
class Refilling(History):
    def move_on(self, prepared: Prepared, draw: Draw) -> None:
        old, scope = prepared.inputs, dict(prepared.scope)
        prepared.feed(draw)
        before, after = (leaves([i.shared, i.derived, i.arguments]) for i in (old, prepared.inputs))
        if before.keys() != after.keys() or not all(
            can_refill(v, after[k]) for k, v in before.items()
        ):
            return
        for path, tensor in before.items():
            if isinstance(tensor, torch.Tensor):
                with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                    tensor.copy_(after[path])
        prepared.inputs, prepared.scope = old, scope
        prepared.bind_arguments()


@dataclass
class LaterCall(History):
    later: Draw | None = None
    count: int = 1  # Buffers may be reused in turn.

    def follow_up(self, prepared: Prepared) -> None:
        assert self.later
        held = prepared.inputs, dict(prepared.scope), prepared.draw, prepared.trainable
        for _ in range(self.count):
            prepared.feed(self.later)
            prepared.forward()
        prepared.inputs, prepared.scope, prepared.draw, prepared.trainable = held

"""The calls that go before and after the one that is judged. Both sides make the same."""

import contextlib
from dataclasses import dataclass, field

import torch

from ...core.draw import Draw
from ...core.prepared import Prepared
from ...values.kinds import identical, is_plain
from ...values.trees import Leaves, leaves, tensors_in
from ..equivalence.observation import History, collect_gradients


def can_refill(old: object, new: object) -> bool:
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return identical(old, new)
    return is_plain(old) and is_plain(new) and old.shape == new.shape and 0 not in old.stride()


@dataclass
class EarlierCalls(History):
    """Whole calls, with their backward."""

    may_be_refused: bool = False  # Whether they have values that the spec does not give.

    def call(self, prepared: Prepared) -> None:
        with contextlib.suppress(*[Exception] if self.may_be_refused else []), prepared.entered():
            output = prepared.forward()
            if prepared.with_backward:
                prepared.backward(output)

    def move_on(self, prepared: Prepared, draw: Draw) -> None:
        if prepared.trains:  # Its steps went on from one another; what `code` holds remains.
            prepared.start(draw, prepared.with_backward, compared=True)
        else:
            prepared.feed(draw)


@dataclass
class RepeatedCalls(EarlierCalls):
    """Every one of them is judged, by the least and the greatest that each element was."""

    extremes: dict[str, Leaves] = field(default_factory=dict, repr=False)

    def lead_up(self, prepared: Prepared, draw: Draw, backward: bool) -> None:
        # A referee may have nudged the draw, and needs to see that in the extremes too.
        self.extremes, self.earlier = {}, [draw] * len(self.earlier)
        EarlierCalls.lead_up(self, prepared, draw, backward)

    def note(self, part: str, tensors: Leaves) -> None:
        known = self.extremes.setdefault(part, {})
        for path, tensor in tensors.items():
            if is_plain(tensor) and not tensor.is_complex() and tensor.element_size() > 1:
                value = tensor.detach().cpu()
                for end, pick in (("least", torch.minimum), ("greatest", torch.maximum)):
                    key = f"{path}, at its {end} in these calls"
                    known[key] = pick(known.get(key, value), value)

    def call(self, prepared: Prepared) -> None:
        with prepared.entered():
            output = prepared.forward()
            self.note("output", tensors_in(output, "output"))
            if prepared.with_backward:
                prepared.backward(output)
                # A weight's name may differ between the sides; an input's does not.
                gradients = collect_gradients(prepared).items()
                self.note("gradients", {k: v for k, v in gradients if k.startswith("input ")})

    def seen_earlier(self, part: str) -> Leaves:
        return self.extremes.get(part, {})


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

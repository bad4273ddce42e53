"""An instance of a property: as words and numbers, and as calls whose outputs must match."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ...core.case import Case
from ...core.devices import random_state, synchronize
from ...core.draw import Draw
from ...core.errors import Refusal
from ...core.prepared import Prepared
from ...core.scope import Formula, evaluate
from ...extras.axes import Dims
from ...values.trees import Leaves, Tensors, tensors_in
from ..equivalence.observation import Observation, save_leaves
from ..equivalence.reference import Trial

Instance = dict[str, Any]
LARGE_MODEL = 2**24  # Elements.


def spell_instance(instance: Instance) -> str:
    """As --replay takes it."""
    return " ".join(
        f"{k}={json.dumps(v, separators=(',', ':'))}".replace('"', "") for k, v in instance.items()
    )


def read_instance(words: Sequence[str]) -> Instance:
    try:
        pairs = (word.split("=") for word in words)
        return {k: text if text.isalpha() else json.loads(text) for k, text in pairs}
    except ValueError:
        raise Refusal(f"--replay cannot read {' '.join(words)!r}") from None


def is_large(prepared: Prepared) -> bool:
    return sum(tensor.numel() for tensor, _, _ in prepared.initial.tensors) > LARGE_MODEL


def start_cheaply(prepared: Prepared, draw: Draw, with_grad: bool) -> None:
    """Putting a large model back takes longer than its call, so torch's counts of writes decide."""
    if prepared.trains or prepared.weights.outside.kept or not is_large(prepared):
        return prepared.start(draw, with_grad, compared=True)

    def writes() -> object:
        held = tensors_in(prepared.weights.everything()).values()
        return [(id(t), object() if t.is_inference() else t._version) for t in held]

    if vars(prepared).get("writes") == writes() and prepared.with_backward == with_grad:
        prepared.feed(draw)
    else:
        prepared.start(draw, with_grad, compared=True)
        vars(prepared)["writes"] = writes()


class OutputAxes(NamedTuple):
    dims: dict[str, Dims]  # By the path of each tensor that is compared.
    rows: dict[str, int] = {}  # Where a mask has rows, the dimension of those.


class Stretch(NamedTuple):
    """Of one call's output."""

    call: int
    start: int
    stop: int
    row: int | None = None
    is_last: bool = True  # Whether what has no axis is complete in this call.

    def slices(self, path: str, axes: OutputAxes) -> tuple[slice, ...]:
        spans = dict.fromkeys(axes.dims[path], slice(self.start, self.stop))
        spans |= {} if self.row is None else {axes.rows[path]: slice(self.row, self.row + 1)}
        return tuple(spans.get(dim, slice(None)) for dim in range(max(spans, default=-1) + 1))


def spell_index(index: tuple[slice, ...]) -> str:
    parts = (":" if one.start is None else f"{one.start}:{one.stop}" for one in index)
    return f"[{', '.join(parts)}]" if index else ""


@dataclass
class Form(Trial):
    """One way to the values that a property says are the same either way."""

    calls: list[Draw] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    axes: OutputAxes = OutputAxes({})
    named_as: list[Stretch] = field(default_factory=list)  # The other form's, which name them.
    step: Formula | None = None  # In place of the call, with a state from one to the next.
    real: list[torch.Tensor] | None = None  # For each stretch, which positions are no padding.

    def outputs(self, prepared: Prepared, first: Draw) -> tuple[list[Leaves], bool]:
        """Also whether a call drew random numbers."""
        found, state, has_drawn = [], None, False
        for index, draw in enumerate([first, *self.calls[1:]]):
            (
                prepared.feed(draw)
                if self.step and index
                else start_cheaply(prepared, draw, self.with_backward)
            )
            before = random_state(prepared.device)
            with prepared.entered():
                if self.step:
                    output, state = self.take_step(prepared, state)
                else:  # In training too, the output and not the loss.
                    output = Prepared.forward(prepared)
                found.append(save_leaves(tensors_in(output, "output")))
            has_drawn |= random_state(prepared.device) != before
        return found, has_drawn

    def take_step(self, prepared: Prepared, state: object) -> tuple[object, object]:
        with prepared.conditions.autocast(), prepared.watcher():
            found = evaluate(self.step, prepared.scope | {"state": state})
        synchronize(prepared.device)
        if not (isinstance(found, (tuple, list)) and len(found) == 2):
            raise Refusal("incremental's `call` must give a pair: the output, and the next state")
        return prepared.share.whole(prepared, found[0]), found[1]

    def picked(self, outputs: list[Leaves]) -> Tensors:
        found: Tensors = {}
        for number, (own, name) in enumerate(zip(self.stretches, self.named_as, strict=True)):
            for path, dims in self.axes.dims.items():
                if path not in outputs[own.call]:
                    raise Refusal(
                        f"it gives no {path} there, but {', '.join(outputs[own.call]):.80}"
                    )
                value = outputs[own.call][path][own.slices(path, self.axes)]
                for dim in dims if self.real else ():
                    assert self.real
                    value = value.index_select(dim, self.real[number].nonzero()[:, 0])
                if dims or own.is_last:
                    found[path + spell_index(name.slices(path, self.axes))] = value
        return found

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        outputs, has_drawn = self.outputs(prepared, draw)
        return Observation({"output": self.picked(outputs)}, random_state=int(has_drawn) or None)


@dataclass
class Forms:
    """The arranged one is the judge's baseline: what else it holds adds to its rounding."""

    arranged: Form
    plain: Form
    alone: Form | None = None  # The plain one's part without the rest, if it is not that already.
    harsh: Draw | None = None  # The harsh values by themselves, if it has any.

    def __post_init__(self) -> None:
        for form in filter(None, (self.arranged, self.plain, self.alone)):
            form.named_as = self.arranged.stretches

    @property
    def has_one_shape(self) -> bool:
        """Then each element gets the same random numbers in both."""
        return bool(self.alone) and self.arranged.stretches == self.plain.stretches

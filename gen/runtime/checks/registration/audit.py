"""One variant's custom operators, through runs of its work at several sizes."""

import contextlib
from dataclasses import dataclass, field

import torch

from ...core.errors import FAILURES, own_work
from ...core.prepared import Prepared, differentiable
from .calls import CustomCall, is_composite_op
from .claims import backward_fault, claim_faults, plain_cause
from .watch import CustomCallWatch

REGISTRATION_PARTS = ("schema", "fake", "autograd")


@dataclass
class OperatorFault:
    call: CustomCall
    reason: str


@dataclass
class PartFindings:
    """Each by the operator's name."""

    checked: set[str] = field(default_factory=set)
    faults: dict[str, OperatorFault] = field(default_factory=dict)  # The first of each.


@dataclass
class OperatorAudit:
    wants_gradients: bool
    parts: dict[str, PartFindings] = field(
        default_factory=lambda: {part: PartFindings() for part in REGISTRATION_PARTS}
    )
    # Each that was called, with what to say if a part never got to check it.
    operators: dict[str, str] = field(default_factory=dict)
    has_backward: bool = False
    sizes: int = 0  # That the work did not refuse.
    trials: int = 0
    set_aside: int = 0

    def record(self, part: str, call: CustomCall, fault: str | None, params: str) -> None:
        self.parts[part].checked.add(call.name)
        if fault:
            where = " ".join(filter(None, [call.describe(), params and f"({params})"]))
            reason = f"{call.name}: {fault}" + (f"; on {where}" if where else "")
            self.parts[part].faults.setdefault(call.name, OperatorFault(call, reason))

    def examine(self, prepared: Prepared, call: CustomCall, params: str) -> None:
        self.trials += 1
        supervisor, name = prepared.draw.supervisor, f"{params} {call.layout} {call.signature()}"
        try:
            with (
                supervisor.trying(f"operator {name}") if call.layout else contextlib.nullcontext(),
                prepared.entered(),
                torch.inference_mode(False),  # Its tensors do not count their writes.
                torch.no_grad(),
            ):
                found = claim_faults(call)
        except FAILURES as error:
            self.set_aside += 1
            self.operators[call.name] = (
                f"it raises on copies of its arguments: {plain_cause(error)}"
            )
            return
        for part, fault in found.items():
            self.record(part, call, fault, params)

    def work(self, prepared: Prepared, watch: CustomCallWatch) -> None:
        backward = self.wants_gradients and not prepared.trains
        prepared.start(prepared.draw, backward=backward)
        prepared.watcher = watch.watching
        with prepared.entered():
            output = prepared.forward()
            self.has_backward |= prepared.trains or (backward and bool(differentiable(output)))
            if backward:
                prepared.backward(output)

    def run(self, prepared: Prepared, params: str, with_layouts: bool) -> None:
        """Without `params`, on the spec's own inputs, which the work may not refuse."""
        watch, failure = CustomCallWatch(), None
        try:
            self.work(prepared, watch)
        except FAILURES as error:
            watch.blame_backward(failure := error, must_accept=not params)
        for name in watch.uncopied:
            self.operators[name] = "it takes a tensor subclass or a C++ object, which has no copy"
        for call in watch.calls.values():
            self.operators.setdefault(call.name, "its schema must be right first")
            self.examine(prepared, call, params)
            for other in call.other_layouts() if with_layouts else ():
                self.examine(prepared, other, params)
        for call, fault in watch.autograd_faults if self.wants_gradients else ():
            self.record("autograd", call, fault, params)
        for call in watch.differentiated.values():
            # A wrong fake, even of another operator, is the cause and is told once.
            if not (self.parts["fake"].faults or is_composite_op(call.op)):
                with prepared.entered(), own_work(f"trace the backward of {call.name}"):
                    self.record("autograd", call, backward_fault(call), params)
        # torch stops the work at some of these faults, which then tell it better.
        if failure and not (self.parts["schema"].faults or self.parts["autograd"].faults):
            raise failure
        self.sizes += 1

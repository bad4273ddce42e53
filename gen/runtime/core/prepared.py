"""A variant, and one that is prepared: with its conditions, copies and backend, ready to run."""

import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from ..values.copying import Copier
from ..values.futures import foreign_wrappers, wait_for_futures
from ..values.snapshot import Snapshot
from ..values.trees import Tensors, tensors_in
from .backend import Backend
from .conditions import Conditions
from .devices import seed_all, synchronize
from .draw import Draw
from .errors import FAILURES, Refusal, Skip, own_work
from .holdings import Inputs, Weights
from .results import Result
from .scope import Formula, Scope, evaluate, wanted
from .settings import dtype_of
from .side import Side

Watcher = Callable[[], contextlib.AbstractContextManager[object]]


class Excuses(Protocol):
    def apply(self, result: Result, scope: Callable[[], Scope], is_loaded: bool) -> None: ...


class Preparation(Protocol):
    def needs(self) -> set[str]: ...
    def apply(self, prepared: "Prepared") -> None:
        """Give the variant its own model, weights or inputs."""


class Discovering(Protocol):
    """Finds the weights that a variant reaches outside its own copies."""

    first_call: tuple[Draw, object] | None
    seconds: float

    def look(self, prepared: "Prepared", draw: Draw, backward: bool) -> None: ...
    def note_use(self, prepared: "Prepared") -> None: ...
    def output_again(self, prepared: "Prepared", draw: Draw) -> object: ...
    def make_ready(self, prepared: "Prepared", draw: Draw) -> None:
        """Puts those and the copies back as they were at first."""


@dataclass
class Variant:
    call: Formula = lambda: None
    takes: Sequence[str] | None = None  # The call's arguments, if not as it names them.
    load: Callable[[], Scope] | None = None  # Runs its code, and gives more fields.
    model: Preparation | None = None
    weights: Preparation | None = None
    inputs: Preparation | None = None
    output: Formula | None = None
    train: "Callable[..., Prepared] | None" = None  # Called in place of Prepared.
    backend: type[Backend] = Backend
    options: Scope | Formula = field(default_factory=dict)
    wrap: str = "call"
    device: str | None = None
    settings: Scope = field(default_factory=dict)
    checks: dict[str, Scope] = field(default_factory=dict)  # Options of its own.
    known_failures: Excuses | None = None
    lossy: bool = False
    side: Side = Side()

    def arguments(self) -> Sequence[str]:
        return wanted(self.call) if self.takes is None else self.takes

    def make_prepared(self, name: str, *args: Any) -> "Prepared":
        return (self.train or Prepared)(name, self, *args)


@dataclass
class Work:
    """What one phase times. `setup` runs untimed before each call, and gives its args."""

    call: Formula
    args: tuple[object, ...] = ()
    setup: Callable[[], tuple[object, ...]] | None = None
    first_output: object = None

    def arguments(self) -> tuple[object, ...]:
        return self.setup() if self.setup else self.args


def differentiable(output: object) -> Tensors:
    found = {"": output} if isinstance(output, torch.Tensor) else tensors_in(output)
    return {path: tensor for path, tensor in found.items() if tensor.requires_grad}


class Prepared:
    trains = has_fresh_inputs = gives_futures = False
    # Around the variant's own code, wherever that is not timed.
    watcher: Watcher = contextlib.nullcontext

    def __init__(
        self,
        name: str,
        variant: Variant,
        conditions: Conditions,
        draw: Draw,
        baseline: Callable[[], "Prepared"] | None,
        discovery: Discovering,
    ) -> None:
        self.name, self.variant, self.baseline = name, variant, baseline
        self.conditions, self.draw = conditions, draw
        self.settings, self.device = conditions.settings, conditions.device
        self.discovery, self.share = discovery, variant.side.share
        self.announce()
        self.wrappers: set[str] = set()  # Among the types of its output.
        self.first_seconds: dict[str, float] = {}
        self.with_backward = self.is_compared = False
        self.scope: Scope = {"device": self.device, "dtype": conditions.dtype}
        self.scope |= self.share.names()
        self.backend = variant.backend(self)
        self.copy_inputs()
        with own_work("copy the model"):
            self.weights = Weights(model := self.weight_copier().tree(draw.model))
        if isinstance(model, torch.nn.Module):
            model.train(self.settings.mode == "train")
        if model is not None:
            self.scope["model"] = model
        for preparation in filter(None, (variant.model, variant.weights)):
            preparation.apply(self)
        if isinstance(model := self.weights.model, type):
            raise Refusal(f"model is a class; write {model.__name__}(...)")
        self.complete_weights()
        self.initial = Snapshot(self.weights.everything(), [draw.model])

    def announce(self) -> None:
        """Tell a supervisor that this variant's code is next."""
        self.draw.supervisor.enter(self.name)
        self.draw.supervisor.kernels.turn_to(self.name, self.draw.number)
        self.draw.supervisor.hand_over(self.name, self.device)

    def weight_copier(self) -> Copier:
        # Under O2 this is the master model, of which training makes a half-precision twin.
        is_half = self.settings.amp == "O3"
        return self.conditions.copier(self.settings.half if is_half else self.settings.dtype)

    def complete_weights(self) -> None:
        """Training has more than the model."""

    def copy_inputs(self) -> None:
        self.inputs = Inputs(self.share.dealt(self), self.conditions.copier(self.settings.dtype))
        self.scope |= self.inputs.values | self.inputs.shared

    def movable(self) -> object:
        return [self.weights.copies(), self.inputs.arguments]

    def grad_mode(self, with_backward: bool | None = None) -> str:
        needed = self.with_backward if with_backward is None else with_backward
        needed = needed or self.trains or any(self.draw.requires_grad.values())
        return self.settings.grad or ("enabled" if needed else "disabled")

    @contextlib.contextmanager
    def entered(self, is_repeat: bool = False) -> Iterator[None]:
        self.announce()
        self.discovery.note_use(self)
        try:
            with (
                self.conditions.held(self.grad_mode(), self.scope, is_repeat),
                self.backend.entered(),
            ):
                yield
        except FAILURES as error:
            self.draw.supervisor.drain(error)
            raise
        if fault := self.draw.supervisor.drain():
            raise fault

    @contextlib.contextmanager
    def steady(self) -> Iterator[None]:
        """Around what is timed."""
        graphs = self.backend.graphs
        with self.draw.supervisor.kernels.timed(self.name, self.device.type):
            yield
        if self.backend.graphs != graphs:
            hint = "TORCH_LOGS=recompiles tells why"
            raise Refusal(f"it recompiled while it was timed; {hint}")

    def describe(self) -> Scope:
        """The settings that shape a result."""
        given = {k: v for k, v in vars(self.settings).items() if v is not None}
        del given["context"]
        return {"threads": torch.get_num_threads()} | given | {"grad": self.grad_mode()}

    def start(self, draw: Draw, backward: bool = False, compared: bool = False) -> None:
        """Go back to the first weights and random state, with fresh copies of inputs."""
        self.announce()
        self.with_backward, self.is_compared = backward, compared
        if backward and self.grad_mode() != "enabled":
            raise Skip(f"there is no backward with grad: {self.grad_mode()}")
        self.discovery.make_ready(self, draw)
        self.feed(draw)

    def later_stages(self) -> list[Formula]:
        """The variant's own code after its call. Each is given the last one's `output`."""
        return [self.variant.output] if self.variant.output else []

    def feed(self, draw: Draw) -> None:
        self.load(draw)
        self.clear_gradients()
        # Not the seed itself: noise drawn by the work would equal the first input.
        seed_all(draw.seed + 2)

    def load(self, draw: Draw) -> None:
        self.load_inputs(draw)
        self.bind_arguments()

    def load_inputs(self, draw: Draw) -> None:
        self.draw = draw
        draw.supervisor.kernels.turn_to(self.name, draw.number, is_new=True)
        self.share.settle(self)
        self.copy_inputs()
        inputs, names = self.inputs, self.variant.arguments()
        inputs.track(draw.requires_grad, self.with_backward and not self.trains)
        if self.variant.inputs:
            seed_all(draw.seed + 1)
            self.variant.inputs.apply(self)
        shared = {"model", *draw.values} - set(draw.changeable)
        inputs.arguments = {k: self.as_argument(k) for k in names if k not in shared}
        held = [self.weights.state(), inputs.shared, inputs.arguments, inputs.derived]
        self.trainable = [t for t in differentiable([held, inputs.links]).values() if t.is_leaf]

    def bind_arguments(self) -> None:
        known = self.scope | self.inputs.arguments
        self.bind({name: known[name] for name in self.variant.arguments()})

    def as_argument(self, name: str) -> object:
        return self.scope[name]

    def bind(self, named: Scope) -> None:
        function, self.args = self.backend.bind(self.variant.call, named)

        def with_autocast(*args: object) -> object:
            with self.conditions.autocast():
                return function(*args)

        def to_its_end(*args: object) -> object:
            wait_for_futures(output := call(*args))
            return output

        self.plain_call = function
        call = with_autocast if dtype_of(self.settings.autocast) else function
        self.call: Formula = to_its_end if self.gives_futures else call

    def run(self, phase: str, call: Formula, *args: object) -> Any:
        """One call, of which the first is remembered: it pays for all that is lazy."""
        synchronize(self.device)
        began = time.perf_counter()
        with self.backend.watching(), self.watcher():
            output = call(*args)
        self.gives_futures |= wait_for_futures(output)
        synchronize(self.device)
        # The watched call came first, and paid for what is lazy in eager code.
        earlier = 0 if self.first_seconds else self.discovery.seconds
        self.first_seconds.setdefault(phase, max(time.perf_counter() - began, earlier))
        if isinstance(output, Coroutine):
            output.close()
            raise Refusal("the call gives a coroutine, whose work is not done; use asyncio.run()")
        if isinstance(output, Iterator):
            raise Refusal("the call gives an iterator, whose work is not done; use list()")
        return output

    def forward(self) -> object:
        """The output, in the baseline's form."""
        output = self.backend.restructure(self.run("forward", self.call, *self.args))
        if self.variant.output:
            with self.watcher():
                output = evaluate(self.variant.output, self.scope | {"output": output})
            synchronize(self.device)  # It too may leave work on another stream.
        return self.share.whole(self, output)

    def backward(self, output: Any) -> list[torch.Tensor]:
        """Run backward from an output, and give the upstream gradients that it took."""
        ends = differentiable(output)
        upstream = [self.draw.upstream_gradient(*end) for end in ends.items()]
        if ends:
            self.run("backward", torch.autograd.backward, list(ends.values()), upstream)
        return upstream

    def clear_gradients(self) -> tuple[()]:
        for tensor in self.trainable:
            tensor.grad = None
        for tensor, leaf in self.inputs.overwritten:
            tensor.detach_().copy_(leaf)  # Forgets the last call's graph.
        return ()

    def release(self) -> None:
        """Let go of the inputs and gradients, until the next start."""
        self.inputs.overwritten.clear()
        self.clear_gradients()
        for name in (*self.inputs.shared, *self.inputs.added):
            self.scope.pop(name, None)
        self.inputs.shared, self.inputs.arguments, self.inputs.links = {}, {}, []
        self.args, self.trainable, self.draw = (), [], replace(self.draw, inputs={})

    def work(self, phase: str) -> Work:
        """Run the phase once, and give what repeats it."""
        output = self.run("forward", self.call, *self.args)
        self.wrappers = foreign_wrappers(output)
        if self.gives_futures:
            self.bind_arguments()
        if phase == "forward":
            return Work(self.call, self.args, first_output=output)
        upstream, backward = self.backward(output), torch.autograd.backward
        if all(tensor.grad is None for tensor in self.trainable):
            raise Skip("backward yields no gradient")

        def forward_half() -> tuple[Any, ...]:
            return list(differentiable(self.call(*self.args)).values()), upstream

        if phase == "backward":
            return Work(backward, setup=lambda: self.clear_gradients() + forward_half())
        return Work(lambda: backward(*forward_half()), setup=self.clear_gradients)

    def skipped_steps(self) -> int:
        """Since the start, by a loss scaler."""
        return 0

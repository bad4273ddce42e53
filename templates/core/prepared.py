"""A prepared variant: the one thing that checks see."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from .backend import Backend
from .copying import Copier, is_plain
from .devices import seed_all, synchronize
from .draw import Draw, upstream_gradient
from .scope import Refusal, Skip, Table, evaluate, wanted
from .settings import autocast_for, dtype_of, holding
from .snapshot import Snapshot, point_at
from .trees import named_state, tensors_in


@dataclass
class Work:
    """What one phase times. `setup` runs untimed before each call, and gives its args."""

    call: Callable[..., Any]
    args: tuple[Any, ...] = ()
    setup: Callable[[], tuple[Any, ...]] | None = None

    def arguments(self) -> tuple[Any, ...]:
        return self.setup() if self.setup else self.args


def differentiable(output: Any) -> dict[str, torch.Tensor]:
    found = {"": output} if isinstance(output, torch.Tensor) else tensors_in(output)
    return {path: tensor for path, tensor in found.items() if tensor.requires_grad}


class Prepared:
    """One variant on one device, with its own weights and inputs."""

    trains = False
    is_elsewhere = False  # Whether it only stands for one in another environment.

    def __init__(
        self,
        variant: Table,
        settings: Table,
        device: torch.device,
        draw: Draw,
        features: Table,
        baseline: Callable[[], "Prepared"] | None,
        announce: Callable[[], None],
    ) -> None:
        self.announce = announce  # Tells a supervisor that this variant's code is next.
        announce()
        self.variant, self.settings, self.device = variant, settings, device
        self.features, self.draw = features, draw
        self.first_seconds: dict[str, float] = {}
        self.upstream_paths: list[str] = []
        self.with_backward = self.is_compared = False
        dtype = torch.float64 if settings.get("widen") else dtype_of(settings, "dtype")
        self.dtype = dtype or torch.float32
        self.scope: Table = {"device": device, "dtype": self.dtype}
        self.backend: Backend = features.get(variant.get("backend", ""), Backend)(self)
        self.copy_inputs(draw)
        self.model = self.copier().tree(draw.model)
        if isinstance(self.model, torch.nn.Module):
            self.model.train(settings["mode"] == "train")
        if self.model is not None:
            self.scope["model"] = self.model
        # Between the baseline's names for tensors and this variant's.
        self.aliases: dict[torch.Tensor, str] = {}
        self.translate: Callable[[Table], Table] = dict
        if "weights" in features:
            features["weights"](self, baseline)
        if isinstance(self.model, type):
            raise Refusal(f"model is a class; write {self.model.__name__}(...)")
        self.initial = Snapshot(self.model)

    def copier(self) -> Copier:
        settings = self.settings
        # Under O2 this is the master model, of which training makes a half-precision twin.
        dtype = dtype_of(settings, "half" if settings.get("amp") == "O3" else "dtype")
        return Copier(
            self.device,
            dtype,
            settings.get("memory_format"),
            settings.get("widen", False),
        )

    def build(self, make: Any) -> Any:
        """Modules with weights of their own, the same in every environment."""
        if not callable(make):
            return make
        key = make.__code__.co_firstlineno, str(self.dtype), str(self.device)
        return self.draw.stored(key, evaluate(make, self.scope))

    def weights(self) -> Any:
        """All that the work may change and keep."""
        return self.model

    def forgets_at_start(self) -> bool:
        """A plain object's attributes are put back, and a cache among them with them."""
        is_plain_object = not isinstance(self.model, torch.nn.Module)
        return is_plain_object and bool(self.initial.containers) and not self.trains

    def movable(self) -> Any:
        return [self.weights(), self.arguments]

    def inputs_take_gradients(self) -> bool:
        return self.with_backward

    def copy_inputs(self, draw: Draw) -> None:
        copier = replace(self.copier(), dtype=dtype_of(self.settings, "dtype"))
        self.inputs = {
            name: copier.tree(value, keep_dtype=name in draw.keep_dtype)
            for name, value in draw.inputs.items()
        }
        for name, value in draw.values.items():
            is_mutable = isinstance(value, (list, dict)) or tensors_in(value)
            self.scope[name] = copier.tree(value) if is_mutable else value
        self.derived = {
            k: self.scope[k] for k, v in draw.values.items() if tensors_in(v)
        }
        self.scope |= self.inputs

    def grad_mode(self, with_backward: bool | None = None) -> str:
        needed = self.with_backward if with_backward is None else with_backward
        needed = needed or any(self.draw.requires_grad.values())
        return self.settings.get("grad") or ("enabled" if needed else "disabled")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        self.announce()
        elsewhere = self.device.type != "cpu" and self.device.index is not None
        select: Any = (
            torch.accelerator.device_index if elsewhere else contextlib.nullcontext
        )
        with (
            select(self.device.index),
            holding(self.settings, self.grad_mode(), self.scope),
            self.backend.entered(),
        ):
            yield

    @contextlib.contextmanager
    def steady(self) -> Iterator[None]:
        """Around what is timed."""
        graphs = self.backend.graphs
        yield
        if self.backend.graphs != graphs:
            raise Refusal(
                "it recompiled while it was timed; TORCH_LOGS=recompiles tells why"
            )

    def describe(self) -> Table:
        """The settings that shape a result."""
        given = {k: v for k, v in self.settings.items() if v is not None}
        given.pop("context", None)
        return {"threads": torch.get_num_threads()} | given | {"grad": self.grad_mode()}

    def start(
        self, draw: Draw, with_backward: bool = False, is_compared: bool = False
    ) -> None:
        """Go back to the first weights and random state, with fresh copies of inputs."""
        self.announce()
        self.with_backward, self.is_compared = with_backward, is_compared
        if with_backward and self.grad_mode() != "enabled":
            raise Skip(f"there is no backward with grad: {self.grad_mode()}")
        self.initial.restore()
        self.feed(draw)

    def feed(self, draw: Draw) -> None:
        self.load(draw)
        self.clear_gradients()
        # Not the seed itself: noise drawn by the work would equal the first input.
        seed_all(draw.seed + 2)

    def load(self, draw: Draw) -> None:
        self.draw = draw
        self.copy_inputs(draw)
        for name, value in self.inputs.items():
            choice = draw.requires_grad.get(name, self.inputs_take_gradients() or None)
            for tensor in tensors_in(value).values() if choice is not None else ():
                if tensor.is_floating_point() or tensor.is_complex():
                    tensor.requires_grad_(bool(choice))
        self.replaced: set[str] = set()
        self.links: list[tuple[torch.Tensor, torch.Tensor]] = []
        if "inputs" in self.variant:
            seed_all(draw.seed + 1)
            self.features["own_inputs"](self)
        names = [name for name in wanted(self.variant["call"]) if name != "model"]
        self.arguments = {name: self.as_argument(name) for name in names}
        held = [*self.state().values(), *tensors_in(self.inputs).values()]
        held += tensors_in([self.arguments, self.derived]).values()
        self.trainable = [tensor for tensor in held if tensor.requires_grad]
        self.bind()

    def as_argument(self, name: str) -> Any:
        return self.scope[name]

    def bind(self) -> None:
        function = self.variant["call"]
        args = tuple((self.scope | self.arguments)[name] for name in wanted(function))
        function, self.args = self.backend.bind(function, args)
        self.call: Callable[..., Any] = function
        self.plain_call = function  # Without autocast.
        if dtype_of(self.settings, "autocast"):

            def call(*args: Any) -> Any:
                with autocast_for(self.settings, self.device):
                    return function(*args)

            self.call = call

    def state(self) -> dict[str, torch.Tensor]:
        named = named_state(self.model)
        return {
            self.aliases.get(tensor, name): tensor for name, tensor in named.items()
        }

    def run(self, phase: str, call: Callable[..., Any], *args: Any) -> Any:
        """One call, of which the first is remembered: it pays for all that is lazy."""
        synchronize(self.device)
        began = time.perf_counter()
        with self.backend.watching():
            output = call(*args)
        synchronize(self.device)
        self.first_seconds.setdefault(phase, time.perf_counter() - began)
        if isinstance(output, Iterator):
            raise Refusal(
                "the call gives an iterator, whose work is not done; use list()"
            )
        return output

    def forward(self) -> Any:
        """The output, in the baseline's form."""
        output = self.backend.restructure(self.run("forward", self.call, *self.args))
        if "output" in self.variant:
            return evaluate(self.variant["output"], self.scope | {"output": output})
        return output

    def backward(self, output: Any) -> list[torch.Tensor]:
        """Run backward from an output, and give the upstream gradients that it took."""
        ends = differentiable(output)
        self.upstream_paths = list(ends)
        upstream = [upstream_gradient(k, v, self.draw) for k, v in ends.items()]
        if ends:
            self.run("backward", torch.autograd.backward, list(ends.values()), upstream)
        return upstream

    def clear_gradients(self) -> tuple[()]:
        for tensor in self.trainable:
            tensor.grad = None
        return ()

    def work(self, phase: str) -> Work:
        """Run the phase once, and give what repeats it."""
        output = self.run("forward", self.call, *self.args)
        if phase == "forward":
            return Work(self.call, self.args)
        upstream = self.backward(output)
        if all(tensor.grad is None for tensor in self.trainable):
            raise Skip("backward yields no gradient")
        self.first_seconds["forward_backward"] = sum(
            self.first_seconds[half] for half in ("forward", "backward")
        )

        def forward_half() -> tuple[Any, ...]:
            return list(differentiable(self.call(*self.args)).values()), upstream

        if phase == "backward":
            return Work(
                torch.autograd.backward,
                setup=lambda: self.clear_gradients() + forward_half(),
            )
        return Work(
            lambda: torch.autograd.backward(*forward_half()), setup=self.clear_gradients
        )

    def skipped_steps(self) -> int:
        """Since the start, by a loss scaler."""
        return 0

    def reallocate(self) -> list[torch.UntypedStorage]:
        """Move weights and inputs to fresh memory, and give the old memory."""
        copier = Copier()
        held = tensors_in(self.movable()).values()
        tensors = [
            tensor for tensor in {id(t): t for t in held}.values() if is_plain(tensor)
        ]
        old = [tensor.untyped_storage() for tensor in tensors]
        for tensor, fresh in [(tensor, copier.tensor(tensor)) for tensor in tensors]:
            point_at(tensor, fresh)
        return old

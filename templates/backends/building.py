"""What all backends share: options, `wrap`, an example run, and building once."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..core.backend import Backend, Bound
from ..core.copying import Copier
from ..core.devices import random_state
from ..core.prepared import Prepared
from ..core.scope import Refusal, Table, evaluate, wanted
from ..core.settings import autocast_for
from ..core.snapshot import Snapshot


@dataclass
class Example:
    """An eager run of the work."""

    output: Any
    draws_random: bool
    changes_inputs: bool
    changes_state: bool


class StandIn:
    """The model with another forward."""

    def __init__(self, model: Any, forward: Callable[..., Any]) -> None:
        self._model, self.forward = model, forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __getitem__(self, key: Any) -> Any:
        return self._model[key]


class BuildingBackend(Backend):
    prepared: Prepared
    cache = "none"  # Whether compiling found its caches warm or cold, if it has any.

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self.wraps_model = prepared.variant.get("wrap") == "model"
        self.built: dict[Any, Any] = {}
        self.compile_seconds = 0.0

    @property
    def needs_backward(self) -> bool:
        return self.prepared.with_backward or self.prepared.trains

    def options(self) -> Table:
        options = evaluate(
            self.prepared.variant.get("options", {}), self.prepared.scope
        )
        if not isinstance(options, dict):
            raise Refusal(f"options must give a dict, not {type(options).__name__}")
        return dict(options)

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[tuple[Snapshot, Snapshot]]:
        """Under the variant's settings; what the work changes is then put back."""
        prepared = self.prepared
        snapshots = Snapshot(prepared.arguments), Snapshot(prepared.weights())
        try:
            with prepared.entered(), autocast_for(prepared.settings, prepared.device):
                yield snapshots
        finally:
            for snapshot in snapshots:
                snapshot.restore()

    def example(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Example:
        with self.rehearsal() as (inputs, state):
            drawn = random_state(self.prepared.device)
            output = function(*args)
            draws_random = drawn != random_state(self.prepared.device)
            return Example(
                Copier().tree(output), draws_random, inputs.changed(), state.changed()
            )

    def calls_to(self, model: Any, call_with: Callable[[Any], Any]) -> list[Table]:
        """The arguments of each. With none, the wrapped model would never run."""
        calls: list[Table] = []

        def record(*args: Any, **kwargs: Any) -> Any:
            calls.append(Copier().tree({"args": args, "kwargs": kwargs}))
            return model(*args, **kwargs)

        self.example(call_with, (StandIn(model, record),))
        if not calls:
            raise Refusal(
                f"{self.name} wraps the model here, but the call never calls it"
            )
        return calls

    def once(self, key: Any, build: Callable[[], Any]) -> Any:
        """Built anew for each grad mode, as torch may take another path in each."""
        key = (self.prepared.grad_mode(), key)
        if key not in self.built:
            with self.rehearsal():
                began = time.perf_counter()
                self.built[key] = build()
                self.compile_seconds += time.perf_counter() - began
            self.graphs += 1
        return self.built[key]

    def bind(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Bound:
        if not self.wraps_model:
            return self.wrap_call(function, args)
        if "model" not in wanted(function):
            raise Refusal(f"{self.name} wraps the model here, but the call uses none")
        place = wanted(function).index("model")

        def given(model: Any) -> tuple[Any, ...]:
            return (*args[:place], model, *args[place + 1 :])

        return function, given(
            self.wrap_model(args[place], lambda model: function(*given(model)))
        )

    def wrap_call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Bound:
        raise NotImplementedError

    def wrap_model(self, model: Any, call_with: Callable[[Any], Any]) -> Any:
        raise NotImplementedError

    def metrics(self) -> Table:
        return {"compile_seconds": self.compile_seconds, "compile_cache": self.cache}

"""What all backends share: options, `wrap`, an example run, and building once."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from ..core.backend import Backend, BackendMetrics, Bound
from ..core.devices import random_state
from ..core.errors import Refusal
from ..core.prepared import Prepared
from ..core.scope import Formula, Scope, evaluate
from ..values.copying import Copier
from ..values.snapshot import Snapshot

CallWith = Callable[[Any], Any]  # Does the work with another model.


class GraphFacts(TypedDict, total=False):
    code: str
    break_reasons: list[str]
    fused: bool


@dataclass
class Example:
    """An eager run of the work."""

    output: Any
    draws_random: bool
    changes_inputs: bool
    changes_state: bool


class StandIn:
    """The model with another forward."""

    def __init__(self, model: Any, forward: Formula) -> None:
        self._model, self.forward = model, forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __getitem__(self, key: Any) -> Any:
        return self._model[key]


class BuildingBackend(Backend):
    cache = "none"  # Whether compiling found its caches warm or cold, if it has any.

    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        self.wraps_model = prepared.variant.wrap == "model"
        self.built: dict[object, Any] = {}
        self.compile_seconds = 0.0

    @property
    def needs_backward(self) -> bool:
        return self.prepared.with_backward or self.prepared.trains

    def options(self) -> Scope:
        options = evaluate(self.prepared.variant.options, self.prepared.scope)
        if not isinstance(options, dict):
            raise Refusal(f"options must give a dict, not {type(options).__name__}")
        return dict(options)

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[tuple[Snapshot, Snapshot]]:
        """Under the variant's settings; what the work changes is then put back."""
        prepared = self.prepared
        snapshots = Snapshot(prepared.inputs.arguments), Snapshot(prepared.weights.everything())
        try:
            with prepared.entered(), prepared.conditions.autocast():
                yield snapshots
        finally:
            for snapshot in snapshots:
                snapshot.restore()

    def example(self, function: Formula, args: tuple[Any, ...]) -> Example:
        with self.rehearsal() as (inputs, state):
            drawn = random_state(self.prepared.device)
            output = function(*args)
            draws_random = drawn != random_state(self.prepared.device)
            return Example(Copier().tree(output), draws_random, inputs.changed(), state.changed())

    def calls_to(self, model: Any, call_with: CallWith) -> list[Scope]:
        """The arguments of each. With none, the wrapped model would never run."""
        calls: list[Scope] = []

        def record(*args: Any, **kwargs: Any) -> Any:
            calls.append(Copier().tree({"args": args, "kwargs": kwargs}))
            return model(*args, **kwargs)

        self.example(call_with, (StandIn(model, record),))
        if not calls:
            raise Refusal(f"{self.name} wraps the model here, but the call never calls it")
        return calls

    def once(self, key: object, build: Callable[[], Any]) -> Any:
        """Built anew for each grad mode, as torch may take another path in each."""
        key = (self.prepared.grad_mode(), key)
        if key not in self.built:
            with self.rehearsal():
                began = time.perf_counter()
                self.built[key] = build()
                self.compile_seconds += time.perf_counter() - began
            self.graphs += 1
        return self.built[key]

    def bind(self, function: Formula, named: Scope) -> Bound:
        if not self.wraps_model:
            return self.wrap_call(function, named)
        if "model" not in named:
            raise Refusal(f"{self.name} wraps the model here, but the call uses none")

        def given(model: object) -> tuple[object, ...]:
            return tuple((named | {"model": model}).values())

        wrapped = self.wrap_model(named["model"], lambda model: function(*given(model)))
        return function, given(wrapped)

    def wrap_call(self, function: Formula, named: Scope) -> Bound:
        raise NotImplementedError

    def wrap_model(self, model: Any, call_with: CallWith) -> Any:
        raise NotImplementedError

    def graph(self) -> GraphFacts | None:
        return None

    def metrics(self) -> BackendMetrics:
        return {"compile_seconds": self.compile_seconds, "compile_cache": self.cache}

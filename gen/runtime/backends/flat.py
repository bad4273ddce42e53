"""For backends that take a module from plain tensors to plain tensors."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ..core.backend import Bound
from ..core.errors import Skip
from ..core.scope import Formula, Scope
from ..values.trees import branches, leaves, tensors_in
from .building import BuildingBackend, CallWith, Example, StandIn

FlatTensors = tuple[torch.Tensor, ...]
Assemble = Callable[[Sequence[Any]], Any]


def assembler(value: Any, places: Iterator[int]) -> Assemble:
    """Gives the value again, with other tensors in the places of its own."""
    found = list(tensors_in(value).values())
    if isinstance(value, torch.Tensor):
        place = next(places)
        return lambda flat: flat[place]
    if not found:
        return lambda flat: value
    if type(value) in (list, tuple):
        items = [assembler(item, places) for item in value]
        return lambda flat: type(value)([item(flat) for item in items])
    if type(value) is dict:
        entries = {key: assembler(item, places) for key, item in value.items()}
        return lambda flat: {key: entry(flat) for key, entry in entries.items()}
    taken = [(id(tensor), next(places)) for tensor in found]
    return lambda flat: copy.deepcopy(value, {key: flat[place] for key, place in taken})


def flatten_like(example: Any, value: Any) -> list[Any]:
    """The tensors of a value, where its example has them: a tracer makes sizes tensors too."""
    if isinstance(example, torch.Tensor):
        return [value]
    held = branches(value)
    return [t for key, item in branches(example).items() for t in flatten_like(item, held[key])]


def is_held(value: object) -> bool:
    """Modules and other callables keep their tensors, which are weights."""
    return callable(value) and not isinstance(value, torch.Tensor)


def split_arguments(named: Scope) -> tuple[dict[str, torch.Tensor], str]:
    """The tensors, and a key for all else, which a graph holds as constants."""
    found: Scope = {}
    for name, value in named.items():
        found |= {} if is_held(value) else leaves(value, name)
    tensors = {k: v for k, v in found.items() if isinstance(v, torch.Tensor)}
    return tensors, repr([k if k in tensors else (k, v) for k, v in found.items()])


class FlatModule(torch.nn.Module):
    def __init__(self, function: Formula, named: Scope, example: Example) -> None:
        super().__init__()
        self.function, self.example = function, example
        self.inputs = split_arguments(named)[0]
        for name, value in named.items():
            if isinstance(value, torch.nn.Module):
                self.add_module(f"held_{name}", value)
        places = itertools.count()
        self.arguments = [
            (name, assembler(None if is_held(v) else v, places), v) for name, v in named.items()
        ]

    def structured(self, *tensors: Any) -> Any:
        args = []
        for name, assemble, value in self.arguments:
            if isinstance(value, torch.nn.Module):
                value = getattr(self, f"held_{name}")
            args.append(value if is_held(value) else assemble(tensors))
        return self.function(*args)

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(flatten_like(self.example.output, self.structured(*tensors)))


class FlatBackend(BuildingBackend):
    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        """Something to call with the tensors."""
        raise NotImplementedError

    def to_native(self, tensors: FlatTensors) -> tuple[Any, ...]:
        return tensors

    def from_native(self, outputs: Any) -> Sequence[torch.Tensor]:
        return list(outputs)

    def output_assembler(self, example: Any) -> Assemble:
        return assembler(example, itertools.count())

    def layout_key(self, tensors: FlatTensors) -> object:
        """What about the tensors calls for another build."""
        return None

    def flattened(self, function: Formula, named: Scope) -> tuple[Any, Assemble]:
        if self.is_foreign and self.needs_backward:
            raise Skip(f"{self.name} has no backward")
        found, constants = split_arguments(named)
        tensors = tuple(found.values())

        def build() -> tuple[Any, Assemble]:
            if self.is_foreign and example.changes_state:
                raise Skip(f"the work changes weights or buffers, and {self.name} keeps its own")
            module = FlatModule(function, named, example)
            module.training = self.prepared.settings.mode == "train"
            return self.build(module, tensors), self.output_assembler(example.output)

        key = (constants, self.layout_key(tensors))
        if (self.prepared.grad_mode(), key) not in self.built:
            example = self.example(function, tuple(named.values()))
        self.current, assemble = self.once(key, build)
        return self.current, assemble

    def wrap_call(self, function: Formula, named: Scope) -> Bound:
        call, self.assemble = self.flattened(function, named)
        return call, self.to_native(tuple(split_arguments(named)[0].values()))

    def restructure(self, output: Any) -> Any:
        return output if self.wraps_model else self.assemble(self.from_native(output))

    def wrap_model(self, model: Any, call_with: CallWith) -> Any:
        calls = self.calls_to(model, call_with)
        built = {
            split_arguments(named)[1]: self.flattened(
                lambda model, args, kwargs: model(*args, **kwargs), {"model": model} | named
            )
            for named in calls
        }

        def forward(*args: Any, **kwargs: Any) -> Any:
            tensors, constants = split_arguments({"args": args, "kwargs": kwargs})
            call, assemble = built[constants]
            self.current = call
            return assemble(self.from_native(call(*self.to_native(tuple(tensors.values())))))

        return StandIn(model, forward)

"""The random values that all variants of a case start from."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..values.copying import Copier
from ..values.disturbing import disturbed
from ..values.generators import is_generator, reseeded_copy
from ..values.kinds import identical, is_plain, kind_of, upstream_noise
from ..values.trees import leaves, walk
from .devices import seed_all
from .errors import own_work
from .scope import Formula, Scope, evaluate
from .seeds import TRIAL_STRIDE, upstream_seed
from .supervisor import Supervisor

SHARED_SCOPE = {"device": torch.device("cpu"), "dtype": torch.float32}


def has_state(step: tuple[str, object, bool]) -> bool:
    return isinstance(step[1], (torch.Tensor, torch.nn.Module)) or is_generator(step[1])


def is_same_tree(one: object, other: object) -> bool:
    ours, theirs = leaves(one), leaves(other)
    return one is other or (
        ours.keys() == theirs.keys() and all(identical(v, theirs[k]) for k, v in ours.items())
    )


def is_renewal(old: object, new: object) -> bool:
    """Other dense tensors of the same shapes. Other objects may have been costly to start."""
    sides = [tree_leaves(side) for side in (old, new)]
    if not all(torch.is_tensor(leaf) and is_plain(leaf) for side in sides for leaf in side):
        return False
    return [t.shape for t in sides[0]] == [t.shape for t in sides[1]] and not is_same_tree(old, new)


@dataclass(kw_only=True)
class DrawRecipe:
    """The part of a scenario that says what is drawn."""

    inputs: Scope | Formula = field(default_factory=dict)
    keep_dtype: Sequence[str] = ()
    requires_grad: Scope = field(default_factory=dict)
    model: Formula | None = None

    def needs_same_weights(self) -> bool:
        return False


@dataclass
class Draw:
    """As drawn on the CPU."""

    recipe: DrawRecipe
    supervisor: Supervisor  # All that is drawn passes through it.
    seed: int
    values: Scope  # Params and let names.
    default_dtype: torch.dtype
    title: str = ""  # With the seed, it tells this draw from all others.
    number: int = 0  # Of its trial.
    inputs: Scope = field(default_factory=dict)
    requires_grad: dict[str, bool] = field(default_factory=dict)
    # The values of which each variant needs a copy. Others, such as a tokenizer, are shared.
    changeable: Sequence[str] = ()
    item_names: Sequence[str] = ()  # Those of the values that come from `data`.
    model: Any = None
    # The generator's state, from which own models start too.
    before_model: torch.Tensor = field(default_factory=torch.get_rng_state)
    # What the shared model has been through, and so must the baseline's own.
    shake: Callable[[Any], None] | None = None
    case_with: Any = None  # Gives its case at other values of the params.
    lay_out_gradient: Callable[[torch.Tensor], torch.Tensor] | None = None

    def with_model(self) -> "Draw":
        """Made for its inputs."""
        scope = SHARED_SCOPE | self.values | self.inputs
        torch.set_rng_state(self.before_model)
        make = partial(evaluate, self.recipe.model, scope)
        model = self.supervisor.share_weights(("model", self.title, self.seed), make(), make)
        with own_work("copy the model"):  # Or work on a global could change it.
            return replace(self, model=Copier().tree(model))

    def with_own_model(self) -> "Draw":
        return replace(self, title=f"{self.title}; with its own model").with_model()

    def complete(self) -> "Draw":
        self.inputs = self.fresh_inputs(self.values)
        self.before_model = torch.get_rng_state()
        for name, choice in self.recipe.requires_grad.items():
            scope = SHARED_SCOPE | self.values | self.inputs
            self.requires_grad[name] = bool(evaluate(choice, scope))
        self.changeable = [
            name
            for name, value in self.values.items()
            if isinstance(value, (list, dict, set))
            or hasattr(value, "__array__")
            or any(map(has_state, walk(value, with_atoms=False)))
        ]
        return self.with_model()

    def fresh_inputs(self, values: Scope) -> Scope:
        # A referee asks for batches under float64, which would draw other numbers.
        current, key = torch.get_default_dtype(), ("inputs", self.title, torch.initial_seed())
        torch.set_default_dtype(self.default_dtype)
        try:
            inputs = evaluate(self.recipe.inputs, SHARED_SCOPE | values)
            return self.supervisor.share_inputs(key, dict(inputs))
        finally:
            torch.set_default_dtype(current)

    def reseeded(self, offset: int) -> "Draw":
        """Other inputs for the same weights."""
        seed_all(self.seed + offset)
        own = {
            k: reseeded_copy(v, self.seed + offset)
            for k, v in self.values.items()
            if is_generator(v)
        }
        inputs, number = self.fresh_inputs(self.values | own), self.number + offset // TRIAL_STRIDE
        return replace(self, seed=self.seed + offset, number=number, inputs=inputs)

    def given(self) -> Scope:
        """All that differs from one call to the next."""
        return {name: self.values[name] for name in self.item_names} | self.inputs

    def unseen(self, offset: int) -> tuple["Draw", bool]:
        """Inputs of the same shapes that no call has had, and whether the spec could draw them.

        Those from `data`, and fixed ones where no other is drawn, are disturbed instead.
        """
        again = self.reseeded(offset).inputs
        other = {k: v for k, v in again.items() if is_renewal(self.inputs[k], v)}
        chooser, is_drawn = random.Random(self.seed + offset), bool(other and not self.item_names)
        for name, value in () if is_drawn else self.given().items():
            if name not in other and not is_same_tree(value, made := disturbed(value, chooser)):
                other[name] = made
        items = {name: other.pop(name) for name in self.item_names if name in other}
        found = replace(self, values=self.values | items, inputs=self.inputs | other)
        found.title += f"; unseen {offset}"
        return found, is_drawn

    @own_work("make a gradient for an output")
    def upstream_gradient(self, path: str, output: torch.Tensor) -> torch.Tensor:
        def noise(suffix: str, shape: Sequence[int]) -> torch.Tensor:
            seed, is_complex = upstream_seed(self.seed, path + suffix), output.is_complex()
            key = "upstream", seed, tuple(shape), is_complex
            return self.supervisor.share_inputs(key, upstream_noise(shape, seed, is_complex))

        gradient = kind_of(output).gradient(output, noise)
        if self.lay_out_gradient and is_plain(gradient):
            return self.lay_out_gradient(gradient)
        return gradient

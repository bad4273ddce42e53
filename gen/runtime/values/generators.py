"""Random generators of the user's own: torch's, Python's and numpy's."""

import copy
import random
from typing import Any

import torch

from .trees import walk


def is_generator(value: object) -> bool:
    name = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
    return type(value) is random.Random or name in (
        "torch.Generator",
        "numpy.Generator",
        "numpy.RandomState",
    )


def generators_in(value: object) -> list[Any]:
    found: list[Any] = []
    for _, item, _ in walk(value, with_atoms=False):
        held = (
            [vars(m).values() for m in item.modules()] if isinstance(item, torch.nn.Module) else []
        )
        found += filter(is_generator, [item, *(v for values in held for v in values)])
    return found


def state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().tolist()
    return copy.deepcopy(getattr(generator, "bit_generator", generator).__getstate__())


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.tensor(state, dtype=torch.uint8))
    else:
        getattr(generator, "bit_generator", generator).__setstate__(state)


def reseeded_copy(generator: Any, seed: int) -> Any:
    if hasattr(generator, "bit_generator"):
        return type(generator)(type(generator.bit_generator)(seed))
    if isinstance(generator, torch.Generator):
        return torch.Generator(generator.device).manual_seed(seed)
    return type(generator)(seed % 2**32)

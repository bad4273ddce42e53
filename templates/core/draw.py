"""The random values that all variants of a case start from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from .devices import seed_all
from .scope import Table
from .seeds import upstream_seed


@dataclass(frozen=True)
class Draw:
    """What the variants share, as drawn on the CPU."""

    seed: int
    values: Table  # Params and let names.
    inputs: Table
    model: Any
    keep_dtype: list[str]
    requires_grad: dict[str, bool]
    # The generator's state, from which own models start too.
    before_model: torch.Tensor
    make_inputs: Callable[[Table], Table]
    stored: Callable[
        [Any, Any], Any
    ]  # All that is drawn passes through it, with a key.

    def reseeded(self, offset: int) -> "Draw":
        """Other inputs for the same weights."""
        seed_all(self.seed + offset)
        return replace(
            self, seed=self.seed + offset, inputs=self.make_inputs(self.values)
        )


def upstream_gradient(path: str, output: torch.Tensor, draw: Draw) -> torch.Tensor:
    """Random, since sum() hides mistakes; rounded, so that every dtype gets the same."""
    generator = torch.Generator().manual_seed(upstream_seed(draw.seed, path))
    values = torch.randn(2, *output.shape, generator=generator, dtype=torch.float32)
    key = "upstream", draw.seed, path, tuple(output.shape)
    real, imaginary = draw.stored(key, values.bfloat16()).float()
    gradient = torch.complex(real, imaginary) if output.is_complex() else real
    return torch.empty_like(output).copy_(gradient)

"""The random values that all variants of a case start from."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .devices import seed_all
from .scenario import Scenario
from .scope import Scope, evaluate
from .seeds import upstream_seed
from .supervisor import Supervisor

SHARED_SCOPE = {"device": torch.device("cpu"), "dtype": torch.float32}


@dataclass
class Draw:
    """As drawn on the CPU."""

    scenario: Scenario
    supervisor: Supervisor  # All that is drawn passes through it.
    seed: int
    values: Scope  # Params and let names.
    default_dtype: torch.dtype
    inputs: Scope = field(default_factory=dict)
    requires_grad: dict[str, bool] = field(default_factory=dict)
    model: Any = None
    # The generator's state, from which own models start too.
    before_model: torch.Tensor = field(default_factory=torch.get_rng_state)

    def complete(self) -> "Draw":
        self.inputs = self.fresh_inputs()
        scope = SHARED_SCOPE | self.values | self.inputs
        self.before_model = torch.get_rng_state()
        self.model = self.supervisor.share("model", evaluate(self.scenario.model, scope))
        for name, choice in self.scenario.requires_grad.items():
            self.requires_grad[name] = bool(evaluate(choice, scope))
        return self

    def fresh_inputs(self) -> Scope:
        # A referee asks for batches under float64, which would draw other numbers.
        current, key = torch.get_default_dtype(), ("inputs", torch.initial_seed())
        torch.set_default_dtype(self.default_dtype)
        try:
            inputs = evaluate(self.scenario.inputs, SHARED_SCOPE | self.values)
            return self.supervisor.share(key, dict(inputs))
        finally:
            torch.set_default_dtype(current)

    def reseeded(self, offset: int) -> "Draw":
        """Other inputs for the same weights."""
        seed_all(self.seed + offset)
        return replace(self, seed=self.seed + offset, inputs=self.fresh_inputs())

    def upstream_gradient(self, path: str, output: torch.Tensor) -> torch.Tensor:
        key = "upstream", self.seed, path, tuple(output.shape)
        noise = self.supervisor.share(key, upstream_noise(output, upstream_seed(self.seed, path)))
        return torch.empty_like(output).copy_(noise)


def upstream_noise(output: torch.Tensor, seed: int) -> torch.Tensor:
    """Random, since sum() hides mistakes; rounded, so that every dtype gets the same."""
    drawn = torch.Generator().manual_seed(seed)
    noise = torch.randn(2, *output.shape, generator=drawn, dtype=torch.float)
    real, imaginary = noise.bfloat16().float()
    return torch.complex(real, imaginary) if output.is_complex() else real

"""A variant's own model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..core.devices import seed_all, synchronize
from ..core.patches import noting_patches
from ..core.prepared import Prepared
from ..core.scope import Formula, evaluate, wanted
from ..values.trees import named_state
from .weights import ByName


def build(prepared: Prepared, role: str, make: object) -> Any:
    """Modules with weights of their own, the same on every side."""
    draw, name, again = prepared.draw, prepared.name, partial(evaluate, make, prepared.scope)
    key = role, draw.title, name, str(prepared.conditions.dtype), prepared.device.type
    return draw.supervisor.share_weights(key, again(), again, name)


@dataclass
class OwnModel:
    make: Formula

    def needs(self) -> set[str]:
        return set(wanted(self.make))

    def apply(self, prepared: Prepared) -> None:
        weights, is_fresh = prepared.weights, "model" not in self.needs()
        before = {} if is_fresh else named_state(weights.model)
        is_module = isinstance(weights.model, torch.nn.Module)
        old_modules = set(weights.model.modules()) if is_module else set()
        seed_all(prepared.draw.seed + 3)
        torch.set_rng_state(prepared.draw.before_model)
        # Weights made in inference mode could never be given the baseline's values.
        grad = "enabled" if prepared.grad_mode() == "enabled" else "disabled"
        narrow = replace(prepared.conditions, settings=replace(prepared.settings, widen=None))
        before_model = {k: v for k, v in prepared.scope.items() if k != "model"}  # For `context`.
        with narrow.held(grad, before_model), noting_patches(narrow.switches):
            if is_fresh:
                model = build(prepared, "model", self.make)
            else:  # What is made from the shared model is each environment's own work.
                model = evaluate(self.make, prepared.scope)
        synchronize(prepared.device)  # Its weights are copied next, whichever stream fills them.
        # A wrapper renames what it wraps; the tensors still answer to their first names.
        weights.aliases = {tensor: name for name, tensor in before.items()}
        prepared.weight_copier().settle(model, spare=frozenset(map(id, before.values())))
        training = prepared.settings.mode == "train"
        if isinstance(model, torch.nn.Module) and is_fresh:
            model.train(training)
        elif isinstance(model, torch.nn.Module):
            for module in set(model.modules()) - old_modules:
                module.training = training
        weights.model = prepared.scope["model"] = model
        if is_fresh and not prepared.variant.weights:
            ByName().apply(prepared)
        if is_fresh and prepared.draw.shake and not prepared.baseline:
            prepared.draw.shake(model)

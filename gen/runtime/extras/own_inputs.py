"""A variant's own form of the inputs."""

import contextlib
import copy
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch

from ..core.errors import FAILURES
from ..core.prepared import Prepared
from ..core.scope import Formula, Scope, evaluate, wanted
from ..values.copying import Copier
from ..values.snapshot import Snapshot
from ..values.trees import tensors_in


@dataclass
class OwnInputs:
    make: Formula
    known: WeakKeyDictionary[Prepared, set[str]] = field(default_factory=WeakKeyDictionary)

    def needs(self) -> set[str]:
        return set(wanted(self.make))

    def make_for(self, prepared: Prepared) -> Scope:
        with prepared.entered(), prepared.conditions.autocast(), prepared.watcher():
            return dict(evaluate(self.make, prepared.scope))

    def overwritten(self, prepared: Prepared) -> set[str]:
        """The paths of those that the call changes in place, which a leaf would not allow."""
        scope = prepared.scope | Copier().tree(own := self.make_for(prepared))
        tensors = tensors_in({name: scope[name] for name in own})
        versions = {path: tensor._version for path, tensor in tensors.items()}
        state = Snapshot(
            [prepared.weights.everything(), prepared.inputs.shared, prepared.inputs.derived]
        )
        with (
            contextlib.suppress(*FAILURES),
            prepared.entered(),
            prepared.conditions.autocast(),
            torch.no_grad(),
        ):
            prepared.variant.call(*(scope[name] for name in prepared.variant.arguments()))
        state.restore()
        return {path for path, tensor in tensors.items() if tensor._version != versions[path]}

    def apply(self, prepared: Prepared) -> None:
        inputs, own = prepared.inputs, self.make_for(prepared)
        found = {id(tensor): tensor for tensor in tensors_in(own).values()}
        made = {path: tensor for path, tensor in tensors_in(own).items() if tensor.grad_fn}
        if any(t._base is None for t in made.values()) and prepared not in self.known:
            self.known[prepared] = self.overwritten(prepared)
        for path, tensor in {id(t): (path, t) for path, t in made.items()}.values():
            # Cut from the graph, so that a timed backward stops here; links carry it on.
            found[id(tensor)] = leaf = tensor.detach().requires_grad_()
            inputs.links.append((tensor, leaf))
            if tensor._base is None and path in self.known[prepared]:
                found[id(tensor)] = leaf.clone()
                inputs.overwritten.append((found[id(tensor)], leaf))
        for name, value in own.items():
            is_cut = any(tensor.grad_fn for tensor in tensors_in(value).values())
            prepared.scope[name] = copy.deepcopy(value, dict(found)) if is_cut else value
        sources = self.needs() - set(prepared.variant.arguments())
        inputs.added, inputs.replaced = set(own), set(own) | sources

"""A variant's own form of the inputs."""

import copy
from dataclasses import dataclass

from ..core.prepared import Prepared
from ..core.scope import Formula, evaluate, wanted
from ..values.trees import tensors_in


@dataclass
class OwnInputs:
    make: Formula

    def needs(self) -> set[str]:
        return set(wanted(self.make))

    def apply(self, prepared: Prepared) -> None:
        with prepared.entered(), prepared.conditions.autocast():
            own = evaluate(self.make, prepared.scope)
        for name, value in own.items():
            # Cut from the graph, so that a timed backward stops here; links carry it on.
            found = {id(tensor): tensor for tensor in tensors_in(value).values()}
            cut = {k: v.detach().requires_grad_() for k, v in found.items() if v.grad_fn}
            prepared.inputs.links += [(found[key], leaf) for key, leaf in cut.items()]
            prepared.scope[name] = copy.deepcopy(value, found | cut) if cut else value
        sources = self.needs() - set(prepared.variant.arguments())
        prepared.inputs.replaced = set(own) | sources

"""A variant's own form of the inputs."""

import copy

from ..core.prepared import Prepared
from ..core.scope import evaluate, wanted
from ..core.settings import autocast_for
from ..core.trees import tensors_in


def add_own_inputs(prepared: Prepared) -> None:
    make = prepared.variant["inputs"]
    with prepared.entered(), autocast_for(prepared.settings, prepared.device):
        own = evaluate(make, prepared.scope)
    for name, value in own.items():
        # Cut from the graph, so that a timed backward stops here; links carry it on.
        found = {id(tensor): tensor for tensor in tensors_in(value).values()}
        cut = {k: v.detach().requires_grad_() for k, v in found.items() if v.grad_fn}
        prepared.links += [(found[key], leaf) for key, leaf in cut.items()]
        prepared.scope[name] = copy.deepcopy(value, found | cut) if cut else value
    sources = set(wanted(make)) - set(wanted(prepared.variant["call"]))
    prepared.replaced = set(own) | sources

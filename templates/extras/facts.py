"""For `specgen repro`, which alone links it into a script."""

from typing import Any

import torch

from ..core.lineup import Lineup
from ..core.scope import FAILURES, Table


def describe_value(value: Any) -> Table:
    if torch.is_tensor(value):
        return {
            "kind": "float" if value.is_floating_point() else "tensor",
            "dim": value.dim(),
        }
    if isinstance(value, torch.nn.Module):
        return {"kind": "module"}
    leaves = torch.utils._pytree.tree_leaves(value)
    return {
        "kind": "nested" if any(map(torch.is_tensor, leaves)) else type(value).__name__
    }


def gather_facts(lineup: Lineup, check: str) -> Table:
    """What a repro must know that only a run can tell."""
    facts: Table = {
        "seed": lineup.seed,
        "params": lineup.params,
        "sides": {},
        "values": {},
    }
    facts["threads"] = torch.get_num_threads()
    facts["draws_random"] = lineup.draws_random
    for name in lineup.variants:
        try:
            draw = lineup.draw()
            named = draw.values | draw.inputs | {"model": draw.model}
            facts["values"] = {
                key: describe_value(value) for key, value in named.items()
            }
            settings = {
                k: v for k, v in lineup.settings(name).items() if k != "context"
            }
            side = facts["sides"][name] = {
                "settings": settings,
                "device": lineup.device_of(name),
            }
            prepared = lineup.prepared(name)
            side["model"] = describe_value(prepared.model)
            side["options"] = {
                k: v for k, v in lineup.options(check, name).items() if k != "assert"
            }
            side["upstream"] = prepared.upstream_paths
        except FAILURES:
            continue  # The result tells of it, and the repro will raise it too.
    return facts

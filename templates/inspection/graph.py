"""The graph check: what a backend made of the work, and how often."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch

from ..core.devices import random_state
from ..core.draw import Draw
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.report import format_pairs
from ..core.results import Result
from ..core.scope import Skip
from ..core.trees import tensors_in
from .files import output_file


def gross_difference(eager: Prepared, built: Prepared, draw: Draw) -> str | None:
    """A trace can hold a size as a constant, and so never recompile but be wrong."""
    outputs = []
    for side in (eager, built):
        side.start(draw)
        drawn = random_state(side.device)
        with side.entered():
            outputs.append(tensors_in(side.forward(), "output"))
    is_random = drawn != random_state(built.device)
    for (path, want), got in zip(outputs[0].items(), outputs[1].values(), strict=True):
        if want.shape != got.shape:
            return (
                f"{path} has shape {tuple(got.shape)} for eager's {tuple(want.shape)}"
            )
        want, got = (
            t.detach().cpu().to(torch.cdouble).nan_to_num(0, 0, 0) for t in (want, got)
        )
        if not is_random and (got - want).norm() > 0.05 * want.norm():
            return f"{path} is far from eager's"
    return None


def inspect_graph(lineup: Lineup, result: Result) -> None:
    if "backend" not in lineup.session.variant(result.variant):
        lineup.prepared(result.variant)
        raise Skip("eager has no graph")
    # A fresh start, so that no earlier check's graphs or shapes are counted.
    torch.compiler.reset()
    prepared = lineup.prepare(result.variant)
    over = lineup.scenario["checks"]["graph"].get("over", {})
    counts, draws = [], {}
    for values in itertools.product(*over.values()):
        case = lineup.case | dict(zip(over, values, strict=True))
        draw = Lineup(lineup.session, lineup.number, case, lineup.device).draw()
        draws[format_pairs(dict(zip(over, values, strict=True)))] = draw
        # TorchScript optimises on its second and third call.
        for _ in range(3):
            prepared.start(draw)
            with prepared.entered():
                prepared.work(lineup.phases("graph")[0])
        counts.append(prepared.backend.graphs)
    found = prepared.backend.graph()
    if found is None:
        raise Skip(f"{prepared.backend.name} makes no graph")
    result.metrics = (
        {"graph_breaks": 0, "break_reasons": []} | prepared.backend.metrics() | found
    )
    result.metrics |= {"graphs": counts[-1], "recompiles": counts[-1] - counts[0]}
    result.summary = "{graphs} graph(s), {graph_breaks} break(s), {recompiles} recompile(s)".format_map(
        result.metrics
    )
    if "fused" in found:
        result.summary += ", fused" if found["fused"] else ", nothing fused"
    result.details = [
        f"break: {reason:.200}" for reason in found.get("break_reasons", [])
    ]
    with open(output_file(lineup, result, ".txt"), "w", encoding="utf-8") as file:
        print(found["code"], file=file)
    result.settings["grad"] = prepared.grad_mode()
    for label, draw in draws.items() if over else ():
        if problem := gross_difference(
            lineup.prepare(result.variant, {}), prepared, draw
        ):
            result.mark("fail", f"at {label}, {problem}")
            return


def check_graph(lineup: Lineup) -> Iterator[Result]:
    for name in lineup.variants:
        yield lineup.attempt(name, "graph", "graph", partial(inspect_graph, lineup))

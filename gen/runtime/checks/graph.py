"""The graph check: what a backend made of the work, and how often."""

import itertools
from dataclasses import dataclass, field

import torch

from ..backends.building import BuildingBackend, GraphFacts
from ..core.case import Case
from ..core.devices import random_state
from ..core.draw import Draw
from ..core.errors import Skip
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.results import Result, Status
from ..core.scope import Scope
from ..judge.elements import distance
from ..script.report import format_pairs
from ..values.trees import tensors_in
from .equivalence.observation import save_leaves
from .files import output_file
from .per_variant import VariantCheck


def gross_difference(eager: Prepared, built: Prepared, draw: Draw) -> str | None:
    """A trace can hold a size as a constant, and so never recompile but be wrong."""
    outputs = []
    for side in (eager, built):
        side.start(draw)
        drawn = random_state(side.device)
        with side.entered():
            outputs.append(save_leaves(tensors_in(side.forward(), "output")))
    is_random = drawn != random_state(built.device)
    for (path, want), got in zip(outputs[0].items(), outputs[1].values(), strict=True):
        if want.shape != got.shape:
            return f"{path} has shape {tuple(got.shape)} for eager's {tuple(want.shape)}"
        if not is_random and distance(want, got) > 0.05 * distance(want):
            return f"{path} is far from eager's"
    return None


@dataclass
class Graph(VariantCheck):
    name = "graph"
    over: Scope = field(default_factory=dict)

    def fill(self, lineup: Lineup, result: Result) -> None:
        if not isinstance(lineup.prepared(result.variant).backend, BuildingBackend):
            raise Skip("eager has no graph")
        # A fresh start, so that no earlier check's graphs or shapes are counted.
        torch.compiler.reset()
        prepared = lineup.prepare(result.variant)
        assert isinstance(backend := prepared.backend, BuildingBackend)
        counts, draws, case = [], {}, lineup.case
        for values in itertools.product(*self.over.values()):
            fed = dict(zip(self.over, values, strict=True))
            draw = Case(case.session, case.number, case.values | fed, case.device).draw()
            draws[format_pairs(fed)] = draw
            # TorchScript optimises on its second and third call.
            for _ in range(3):
                prepared.start(draw)
                with prepared.entered():
                    prepared.work(lineup.phases(())[0])
            counts.append(backend.graphs)
        found = backend.graph()
        if found is None:
            raise Skip(f"{backend.name} makes no graph")
        found = GraphFacts(break_reasons=[]) | found
        counted = {"graphs": counts[-1], "recompiles": counts[-1] - counts[0]}
        result.metrics = {"graph_breaks": 0, **backend.metrics(), **found, **counted}
        told = "{graphs} graph(s), {graph_breaks} break(s), {recompiles} recompile(s)"
        result.summary = told.format_map(result.metrics)
        if "fused" in found:
            result.summary += ", fused" if found["fused"] else ", nothing fused"
        result.details = [f"break: {reason:.200}" for reason in found["break_reasons"]]
        with open(output_file(lineup, result, ".txt"), "w", encoding="utf-8") as file:
            print(found["code"], file=file)
        result.settings["grad"] = prepared.grad_mode()
        for label, draw in draws.items() if self.over else ():
            eager = lineup.prepare(result.variant, case.settings(result.variant))
            if problem := gross_difference(eager, prepared, draw):
                result.mark(Status.FAIL, f"at {label}, {problem}")
                return

"""Inside a worker: cutting out the place that explain found, for `specgen repro`."""

import base64
import io
import re
from typing import Any

import torch

from ..compiler.emitting.repro_facts import RegionFacts
from ..runtime.checks.explain.check import Explain
from ..runtime.checks.explain.excerpts import Excerpt
from ..runtime.checks.explain.fault_search import FaultSearch
from ..runtime.checks.explain.followers import AligningRecorder
from ..runtime.checks.explain.narrowing import STAGES
from ..runtime.checks.explain.subject import failure_of
from ..runtime.checks.explain.tape import Entry
from ..runtime.core.lineup import Lineup
from ..runtime.core.results import Record, Status
from ..runtime.values.kinds import identical
from ..runtime.values.signatures import tensors_among


class RegionRecorder(AligningRecorder):
    """Makes an excerpt of one region, as it runs on the baseline's values."""

    def __init__(self, search: FaultSearch, region: list[Entry], is_baseline: bool) -> None:
        chosen = {} if is_baseline else search.chosen
        super().__init__(search.baseline, chosen, search.rounding, search.is_tight)
        self.taken, self.last = {entry.key[:4] for entry in region}, region[-1].key
        self.excerpt = Excerpt()
        self.module: torch.fx.GraphModule | None = None

    def run(self, key: tuple[object, ...], func: Any, args: Any, kwargs: Any) -> Any:
        is_view = (func.is_view or "_unsafe_view" in func.__name__) and any(
            map(self.excerpt.knows, tensors_among(args))
        )
        if not self.module and (key in self.taken or is_view):
            return self.excerpt.call(func, args, kwargs)
        return func(*args, **kwargs)

    def add(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor:
        if entry.key == self.last:
            self.module = self.excerpt.module(self.excerpt.node_for(tensor))
        return super().add(entry, tensor)


def source_of(name: str, module: torch.nn.Module) -> str:
    """FX's code, as a plain function and without its freeing of names."""
    code = str(module.code)
    code = re.sub(r";  [\w =]+ = None$", "", code[code.index("def forward(") :], flags=re.M)
    return re.sub(r"def forward\(self,? ?", f"def {name}(", code).strip()


def describe_functions(functions: dict[str, tuple[Any, list[torch.Tensor]]]) -> RegionFacts:
    inputs: list[torch.Tensor] = []

    def place_of(tensor: torch.Tensor) -> int:
        if not any(identical(known, tensor) for known in inputs):
            inputs.append(tensor)
        return next(i for i, known in enumerate(inputs) if identical(known, tensor))

    arguments = {name: list(map(place_of, given)) for name, (_, given) in functions.items()}
    torch.save(inputs, saved := io.BytesIO())
    return RegionFacts(
        functions={name: source_of(name, module) for name, (module, _) in functions.items()},
        arguments=arguments,
        inputs=base64.b64encode(saved.getvalue()).decode(),
    )


def region_of_search(search: FaultSearch) -> RegionFacts:
    sides, culprit = search.subject.sides, search.culprits[0]
    cuts = {
        "baseline": search.subject.record(
            sides.baseline, RegionRecorder(search, culprit.theirs, True)
        ),
        "variant": search.subject.record(
            sides.variant, RegionRecorder(search, culprit.ours, False)
        ),
    }
    value = culprit.theirs[-1].value
    assert value
    rtol = search.last.run.tolerance(value)
    facts = describe_functions({k: (cut.module, cut.excerpt.inputs) for k, cut in cuts.items()})
    return facts | RegionFacts(rtol=rtol, atol=rtol * value.typical)


def gather_region(lineup: Lineup, record: Record) -> RegionFacts:
    check, failure = lineup.scenario.find(Explain), failure_of(lineup, record["variant"])
    if not (check and failure and record["status"] == Status.PASS):
        return RegionFacts()
    with check.searched(lineup, failure) as found:
        if isinstance(found, FaultSearch):
            return region_of_search(found)
        found.stage()
        if not (next(found.places(), None) and (excerpt := found.smallest)):
            return RegionFacts()
        facts = describe_functions({"region": (excerpt.graph.owning_module, excerpt.inputs)})
        facts["rtol"], facts["atol"] = found.tolerance
        is_backward = found.subject.part == "gradients"
        stage = next((k for k in STAGES if k == found.options.get("backend")), "")
        return facts | RegionFacts(backward=is_backward, stage=stage)

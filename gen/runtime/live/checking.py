"""Running checks on live objects, which are left as they were."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..core.case import select_cases
from ..core.devices import ask_each_gpu, saved_random_state
from ..core.prepared import Prepared, Variant
from ..core.scenario import Scenario
from ..core.scope import Formula
from ..core.session import Flags, Session
from ..kernels.launches import TritonKernels
from ..script.machine import describe_machine
from ..script.main import Run
from ..script.report import show_progress
from ..script.result_file import ResultFile
from ..values.trees import tensors_in
from .arguments import Arguments
from .scenario_text import ScenarioText


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for index, state in enumerate(ask_each_gpu(torch.cuda.get_rng_state)):
            if state is not None:
                stack.callback(torch.cuda.set_rng_state, state, index)
        stack.callback(saved_random_state())
        yield


@dataclass
class GivenModel:
    """A copy of it, with its own weights and modes."""

    model: Formula

    def needs(self) -> set[str]:
        return set()

    def apply(self, prepared: Prepared) -> None:
        model = prepared.weight_copier().tree(self.model)
        prepared.weights.model = prepared.scope["model"] = model


def variant_of(work: Formula, arguments: Arguments) -> Variant:
    if not (isinstance(work, torch.nn.Module) or tensors_in(work)):
        return Variant(arguments.calling(work), arguments.names)
    return Variant(
        arguments.calling(None),
        ["model", *arguments.names],
        model=GivenModel(work),
        settings={"mode": "train" if getattr(work, "training", False) else "eval"},
    )


def filled(outline: Scenario, works: dict[str, Formula], arguments: Arguments) -> Scenario:
    tensors = tensors_in([arguments.example, works]).values()
    devices = [str(tensor.device) for tensor in tensors if tensor.device.type != "cpu"]
    tracked = {k: tensors_in(value).values() for k, value in arguments.example.items()}
    return replace(
        outline,
        variants={name: variant_of(work, arguments) for name, work in works.items()},
        checks=[check.for_live(arguments.names, list(arguments.sizes)) for check in outline.checks],
        inputs=arguments.formula(),
        model=None,
        requires_grad={k: True for k, own in tracked.items() if any(t.requires_grad for t in own)},
        devices=devices[:1] or ["cpu"],
        spec="",
        kernels=TritonKernels() if "triton" in sys.modules else outline.kernels,
    )


def check_live(
    source: ScenarioText, works: dict[str, Formula], arguments: Arguments, strict: bool, saved: Path
) -> None:
    outline = source.evaluate({"__file__": str(saved.with_suffix(".py"))})
    session = Session(filled(outline, works, arguments), Flags(strict=strict))
    session.surroundings.are_borrowed = True
    run = Run(session)
    with contextlib.closing(ResultFile(str(saved))) as run.file:
        run.file.begin({"format": 1, "spec": outline.name, "environment": describe_machine([])})
        (case,) = select_cases(session)
        try:
            run.run_checks(case, outline.name)
        finally:
            session.close(0)
            session.surroundings.end_run()
            case.outcomes.known.clear()
            show_progress("")
        run.file.finish([], run.account.conclude(strict))

"""Running checks on live objects, which are left as they were."""

import contextlib
import inspect
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..checks.stress.check import Stress
from ..checks.stress.space import Space
from ..core.case import select_cases
from ..core.errors import LIBRARIES
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.scenario import Check, Scenario, Variant
from ..core.scope import Formula
from ..core.session import Flags, Session
from ..extras.weights import ByName
from ..script.machine import describe_machine
from ..script.main import Run, record_of
from ..script.result_file import ResultFile
from ..values.kinds import identical
from ..values.snapshot import Snapshot
from ..values.trees import named_state, tensors_in, walk
from .arguments import Arguments
from .scenario_text import ScenarioText


def reachable(value: object, seen: set[int]) -> Iterator[object]:
    """The tensors and modules that functions hold or name. Those cannot be given copies."""
    for _, item, _ in walk(value, with_atoms=False):
        if id(item) not in seen:
            seen.add(id(item))
            if inspect.isfunction(item) and not LIBRARIES.search(item.__code__.co_filename):
                with contextlib.suppress(ValueError):  # A cell may be empty.
                    found = inspect.getclosurevars(item)
                    held = [*found.nonlocals.values(), *found.globals.values(), item.__defaults__]
                    for one in held:
                        yield from reachable(one, seen)
            elif inspect.isfunction(item):  # Such as torch.compile's wrapper.
                yield from reachable(getattr(item, "__wrapped__", None), seen)
            elif isinstance(item, (torch.Tensor, torch.nn.Module)):
                yield item


@contextlib.contextmanager
def left_untouched(given: list[object]) -> Iterator[None]:
    held = list(reachable([one for one in given if inspect.isfunction(one)], set()))
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        before = Snapshot(held)
        stack.callback(lambda: before.changed() and before.restore())
        for tensor in (t for t in held if isinstance(t, torch.Tensor) and t.is_leaf):
            stack.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None
        yield


def have_same_weights(works: list[Formula]) -> bool:
    first, *others = map(named_state, works)
    return all(isinstance(work, torch.nn.Module) for work in works) and all(
        own.keys() == first.keys() and all(identical(own[k], first[k]) for k in own)
        for own in others
    )


@dataclass
class GivenModel:
    """A copy of it, with its own weights and modes."""

    model: Formula
    is_twin: bool  # Then the checks may give all variants other weights.

    def needs(self) -> set[str]:
        return set()

    def apply(self, prepared: Prepared) -> None:
        model = prepared.weight_copier().tree(self.model)
        prepared.weights.model = prepared.scope["model"] = model
        if self.is_twin:
            ByName().apply(prepared)
            if prepared.draw.shake and not prepared.baseline:
                prepared.draw.shake(model)


def variant_of(work: Formula, arguments: Arguments, is_twin: bool) -> Variant:
    if not (isinstance(work, torch.nn.Module) or tensors_in(work)):
        return Variant(arguments.calling(work), arguments.names)
    return Variant(
        arguments.calling(None),
        ["model", *arguments.names],
        model=GivenModel(work, is_twin),
        settings={"mode": "train" if getattr(work, "training", False) else "eval"},
    )


def fitted(check: Check, arguments: Arguments, are_twins: bool) -> Check:
    if not isinstance(check, Stress):
        return check
    return replace(
        check,
        space=Space(sizes=dict.fromkeys(arguments.sizes, 1)),
        inputs=check.inputs or arguments.names,
        parts=[part for part in check.parts if are_twins or part != "weights"] or ["values"],
    )


def filled(outline: Scenario, works: dict[str, Formula], arguments: Arguments) -> Scenario:
    are_twins = have_same_weights(list(works.values()))
    tensors = tensors_in([arguments.example, works]).values()
    devices = [str(tensor.device) for tensor in tensors if tensor.device.type != "cpu"]
    tracked = {k: tensors_in(value).values() for k, value in arguments.example.items()}
    return replace(
        outline,
        variants={name: variant_of(work, arguments, are_twins) for name, work in works.items()},
        checks=[fitted(check, arguments, are_twins) for check in outline.checks],
        inputs=arguments.formula(),
        requires_grad={k: True for k, own in tracked.items() if any(t.requires_grad for t in own)},
        devices=devices[:1] or ["cpu"],
        spec="",
    )


def check_live(
    source: ScenarioText, works: dict[str, Formula], arguments: Arguments, strict: bool, saved: Path
) -> None:
    outline = source.evaluate({"__file__": str(saved.with_suffix(".py"))})
    session = Session(filled(outline, works, arguments), Flags(strict=strict))
    run = Run(session, session.scenario.checks)
    with contextlib.closing(ResultFile(str(saved))) as run.file:
        run.file.begin({"format": 1, "spec": outline.name, "environment": describe_machine([])})
        (case,) = select_cases(session)
        lineup = Lineup(case)
        for check in run.checks:
            for result in lineup.results(check):
                run.keep(lineup, record_of(case, result))
        case.outcomes.known.clear()
        run.file.finish([], *run.tally.conclude(run.unproven, strict))

"""For a backend that cannot be seen into: running ever smaller parts of the work through it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...core.account import first_few
from ...core.case import select_cases
from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.prepared import Variant
from ...core.results import Result, Status
from ...core.scenario import Scenario
from ...core.scope import Scope, evaluate
from ...core.session import Flags, Session
from ...core.sites import Site, callers, intercepted, modules_of
from ...values.copying import Copier
from ..equivalence.reference import Reference, Trial
from ..equivalence.sides import Sides
from .differences import report_places
from .excerpts import CallWindow, Excerpt
from .places import Place
from .subject import Subject

# Each is the next one's input, by the backend that torch.compile has for stopping there.
STAGES = {"eager": "Dynamo", "aot_eager": "AOT autograd"}


def call_part(model: Any, args: Any, kwargs: Any) -> Any:
    return model(*args, **kwargs)


@dataclass
class Part:
    """A module's first call, on what the eager variant gave it."""

    path: str
    module: torch.nn.Module
    args: Any
    kwargs: Any
    site: Site


@dataclass
class Narrowing:
    subject: Subject
    eager: Subject  # Which agrees.
    end: float
    is_cut: bool = False
    smallest: Excerpt | None = None  # Of the first place.
    tolerance: tuple[float, float] = 0, 0  # Which that one misses.

    def __post_init__(self) -> None:
        variant = self.subject.sides.variant
        self.name = variant.backend.name
        self.options: Scope = dict(evaluate(variant.variant.options, variant.scope))
        self.modules = modules_of(self.eager.sides.variant)

    def fails(self, module: Any, args: Any, kwargs: Any) -> bool:
        """Through the backend, beside itself run eagerly, by the usual judge."""
        self.is_cut |= time.monotonic() > self.end
        if self.is_cut:
            return False
        own, subject = self.subject.sides.variant, self.subject
        own.announce()
        # Shapes that are named for the whole call mean nothing for a part.
        options = {k: v for k, v in self.options.items() if k != "dynamic_shapes"}
        settings = {k: v for k, v in vars(own.settings).items() if v is not None}
        for key in ("context", "amp", "half", "loss_scale"):  # They need the whole model.
            settings.pop(key, None)
        scenario = Scenario(
            "part",
            {
                "eager": Variant(call_part),
                "built": Variant(
                    call_part, backend=type(own.backend), options=options, wrap=own.variant.wrap
                ),
            },
            [replace(subject.options, asserts=None)],
            inputs={"args": args, "kwargs": kwargs},
            keep_dtype=["args", "kwargs"],
            model=lambda: module,
            settings=settings,
        )
        (case,) = select_cases(Session(scenario, Flags(device=[str(own.device)])))
        lineup, is_backward = Lineup(case), subject.part == "gradients"
        sides = Sides(lineup, "eager", "built")
        with contextlib.suppress(*FAILURES):
            reference = Reference(lineup, "eager", Trial(0, is_backward))
            seen = sides.observe_second(reference)
            parts = [part for part in seen.values if (part == "gradients") == is_backward]
            for part in parts:
                verdict = Subject(sides, reference, part, "a part").comparison().verdict(seen)
                if verdict and verdict.status == Status.FAIL:
                    if not self.smallest:
                        self.tolerance = verdict.metrics.get("rtol", 0), verdict.metrics.get(
                            "atol", 0
                        )
                    return True
        return False

    def stage(self) -> str:
        """The first that is wrong. Parts are then run no further than it."""
        if self.name != "compile":
            return self.name
        sides, given = self.subject.sides, self.options.get("backend", "inductor")
        for backend, stage in STAGES.items():
            options = {k: v for k, v in self.options.items() if k not in ("mode", "options")}
            options["backend"] = backend
            variant = replace(sides.variant.variant, options=options)
            prepared = sides.lineup.prepare_as(sides.second, variant)
            with contextlib.suppress(*FAILURES):
                if given == backend or not self.subject.agrees(self.subject.observe(prepared)):
                    self.options = options
                    return stage
        return f"the compiler, {getattr(given, '__name__', given)}"

    def children(self, parent: str | None) -> list[Part]:
        """The modules that it calls itself; for None, those that the call does."""
        found: dict[str, Part] = {}
        stack: list[str | None] = [None]

        def around(path: str, call: Any, args: Any, kwargs: Any) -> Any:
            if stack[-1] == parent and path not in found:
                with torch.no_grad():
                    copies = Copier().tree((args, kwargs), keep_dtype=True)
                site = Site(path, *callers()[0])
                found[path] = Part(path, self.modules[path], copies[0], copies[1], site)
            stack.append(path)
            try:
                return call(*args, **kwargs)
            finally:
                stack.pop()

        self.watch(intercepted(self.modules, around))
        return list(found.values())

    def watch(self, watcher: contextlib.AbstractContextManager[object]) -> None:
        prepared = self.eager.sides.variant
        prepared.start(self.eager.draw, compared=True)
        with prepared.entered(), watcher:
            prepared.run("forward", prepared.call, *prepared.args)

    def window(self, part: Part | None, start: int = 0, stop: int = 0) -> CallWindow:
        window, prepared = CallWindow(start, stop), self.eager.sides.variant
        if not part:
            self.watch(window)
            return window
        args, kwargs = Copier().tree((part.args, part.kwargs), keep_dtype=True)
        with prepared.entered(), prepared.conditions.autocast(), window:
            prepared.run("forward", call_part, part.module, args, kwargs)
        return window

    def failing_excerpt(self, part: Part | None, start: int, stop: int) -> Excerpt | None:
        with contextlib.suppress(*FAILURES):
            excerpt = self.window(part, start, stop).excerpt
            module = excerpt.module(tuple(node for node in excerpt.made if not node.users))
            if self.fails(module, tuple(excerpt.inputs), {}):
                return excerpt
        return None

    def shortest(self, part: Part | None, count: int) -> tuple[range, Excerpt] | None:
        """The fewest calls in a row that fail alone: the first such end, then the last start."""
        if not (best := self.failing_excerpt(part, 0, count)):
            return None
        low, start, stop = 0, 0, count
        while stop - low > 1:
            if found := self.failing_excerpt(part, 0, middle := (low + stop) // 2):
                best, stop = found, middle
            else:
                low = middle
        high = stop
        while high - start > 1:
            middle = high - 1 if high == stop else (start + high) // 2
            if found := self.failing_excerpt(part, middle, stop):
                best, start = found, middle
            else:
                high = middle
        return range(start, stop), best

    def place_in(self, part: Part | None) -> Place | None:
        calls, names = self.window(part).calls, []
        site = part.site if part else Site()
        if found := self.shortest(part, len(calls)):
            names = [calls[index][0] for index in found[0]]
            site = calls[found[0][-1]][1] if calls[found[0][-1]][1].file else site
            self.smallest = self.smallest or found[1]
        elif not part:
            return None
        what = first_few(list(dict.fromkeys(names))) or "this module"
        return Place(
            where=part.path if part else "",
            kind=type(part.module).__name__ if part else "",
            line=site.line,
            source=site.source,
            operator=names[-1] if names else "",
            backward=self.subject.part == "gradients",
            told=f"run alone on the eager inputs, {what} differs",
        )

    def places(self, part: Part | None = None) -> Iterator[Place]:
        """The innermost parts that fail alone."""
        children = self.children(part.path if part else None)
        failing = (c for c in children if self.fails(c.module, c.args, c.kwargs))
        is_inside = False
        for child in failing:
            is_inside = True
            yield from self.places(child)
        if not is_inside and (place := self.place_in(part)):
            yield place

    def report(self, result: Result) -> None:
        stage, places = self.stage(), list(self.places())
        doubt = None if places else f"no part differs alone, so {stage} errs only on the whole"
        if self.is_cut and not places:
            doubt = "the budget ended before a part that differs was found"
        proof = f"run eagerly, the variant agrees; the first stage that is wrong is {stage}"
        proof += "\nthe budget ended, so there may be more places" if self.is_cut else ""
        report_places(result, places, doubt, self.subject.words, proof)
        result.summary = f"{result.summary or 'made'} by {stage}"
        result.metrics = {**result.metrics, "stage": stage}

"""The trial on which two variants differ."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ...core.draw import Draw
from ...core.errors import Skip
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.results import Result, Role, Status
from ...judge.evidence import Rule
from ..equivalence.check import Equivalence
from ..equivalence.comparison import Comparison, make_rule
from ..equivalence.observation import Observation
from ..equivalence.reference import Reference, Trial
from ..equivalence.second_looks import rebuilt
from ..equivalence.sides import Sides
from ..equivalence.training import TrainingTrial, equivalence_of
from .followers import BaselineRecorder
from .recorder import Recorder
from .tape import Tape, Taped

AnyRecorder = TypeVar("AnyRecorder", bound=Recorder)


def new_tape(lineup: Lineup) -> "contextlib.closing[Tape]":
    return contextlib.closing(Tape(lineup.session.supervisor.folder))


def taped_on(lineup: Lineup, name: str, trial: Trial, draw: Draw, tape: Tape) -> Taped:
    run, prepared = BaselineRecorder(tape), lineup.prepared(name)
    Reference(lineup, name, trial, draw).watched(prepared, lambda: run.watching(prepared))
    return Taped(tape, run.entries, run.ends, run.by_key)


@dataclass
class Subject:
    sides: Sides
    reference: Reference
    part: str  # Of equivalence.
    words: str = ""  # For a counterexample.

    @functools.cached_property
    def options(self) -> Equivalence:
        lineup = self.sides.lineup
        return lineup.options(equivalence_of(lineup.scenario), self.sides.second)

    @functools.cached_property
    def rule(self) -> Rule:
        return make_rule(self.sides, self.part, self.options)

    @property
    def draw(self) -> Draw:
        return self.reference.draw

    def observe(self, prepared: Prepared, recorder: Recorder | None = None) -> Observation:
        watcher = functools.partial(recorder.watching, prepared) if recorder else None
        return self.reference.watched(prepared, watcher or contextlib.nullcontext)

    def record(self, prepared: Prepared, recorder: AnyRecorder) -> AnyRecorder:
        self.observe(prepared, recorder)
        return recorder

    def taped(self, tape: Tape) -> Taped:
        """The variant follows it in this process, whichever side the baseline is."""
        lineup, first, second = self.sides.lineup, self.sides.first, self.sides.second
        if not lineup.side(first).is_live:
            raise Skip("a recording holds no values from inside the work; compare with a commit")
        if not lineup.side(second).has_our_code:
            raise Skip("only the last environment can be followed; name this one last")
        return lineup.visit(first, taped_on, self.reference.trial, self.draw, tape)

    def comparison(self) -> Comparison:
        options = replace(self.options, equal_nan=self.options.equal_nan or bool(self.words))
        return Comparison(self.sides, self.reference, self.part, options)

    def agrees(self, seen: Observation) -> bool:
        verdict = self.comparison().verdict(seen)
        return not verdict or verdict.status != Status.FAIL

    def wrong_paths(self) -> list[str]:
        verdict = self.comparison().verdict(self.sides.observe_second(self.reference))
        return verdict.wrong if verdict else []

    def run_eagerly(self) -> "Subject":
        """The same trial, with no backend on either side."""
        sides = self.sides
        if sides.baseline.backend.name == sides.variant.backend.name == "eager":
            return self
        sides = rebuilt(sides, sides.lineup.case.draw())
        reference = Reference(sides.lineup, sides.first, self.reference.trial, self.draw)
        return replace(self, sides=sides, reference=reference)


def failure_of(lineup: Lineup, name: str, by_step: bool = False) -> Result | None:
    """A wrong output makes all else wrong, so it comes first; and a shrunk trial is quicker."""
    order = ["output", "inputs", "gradients", "state"]
    failed = [
        result
        for result in lineup.found
        if result.variant == name
        and result.status in (Status.FAIL, Status.XFAIL)
        and "path" in result.metrics
        and result.role == Role.PROOF
        and result.metrics.get("compared", result.part) in order
        and not (result.reason or "").startswith("assert ")
    ]
    return min(
        failed,
        key=lambda r: (
            by_step and r.metrics.get("step", 1),
            order.index(str(r.metrics.get("compared", r.part))),
            "counterexample" not in r.metrics,
        ),
        default=None,
    )


@contextlib.contextmanager
def subject_of_failure(lineup: Lineup, failure: Result) -> Iterator[Subject]:
    metrics: dict[str, Any] = dict(failure.metrics)
    sides, part = Sides(lineup, lineup.baseline, failure.variant), metrics.get("compared")
    part = part or failure.part
    trial = equivalence_of(lineup.scenario).trial_for(
        sides, part == "gradients" or "in_backward" in metrics
    )
    if isinstance(trial, TrainingTrial):
        trial.steps = metrics.get("step", trial.steps)
    if "counterexample" in metrics:
        stress: Any = next(c for c in lineup.scenario.checks if c.name == failure.check)
        stage = stress.stage_of(sides, failure.part, metrics["counterexample"])[0]
        sides, trial.history = replace(sides, lineup=Lineup(stage.case)), stage.history
        reference = Reference(sides.lineup, sides.first, trial, stage.draw)
        yield Subject(sides, reference, part, failure.summary or "the spec's own inputs")
        return
    trial = replace(trial, number=metrics.get("trial", 1) - 1, is_primed="trial" in metrics)
    with Reference.of(lineup, sides.first, trial) as reference:
        yield Subject(sides, reference, part)

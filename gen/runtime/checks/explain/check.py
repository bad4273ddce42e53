"""The explain check."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ...core.errors import Refusal, own_work
from ...core.lineup import Lineup
from ...core.results import Result
from ...core.scenario import PROOFS, Check
from ..equivalence.reference import Reference
from ..equivalence.sides import Sides
from ..equivalence.training import equivalence_of
from ..timing.check import Timing
from .differences import report_hunt
from .hunt import Hunt
from .narrowing import Narrowing
from .ranking import rank_layers
from .slowness import Slowness
from .subject import Subject, failure_of, subject_of_failure
from .tape import Tape
from .times import TimedSide


def usual_subject(lineup: Lineup, name: str, backward: bool = False) -> Subject:
    sides = Sides(lineup, lineup.baseline, name)
    trial = equivalence_of(lineup.scenario).trial_for(sides, backward)
    return Subject(sides, Reference(lineup, sides.first, trial), "output")


def timed_apart(lineup: Lineup, name: str) -> Result | None:
    """Of the phases with a verdict, the one that differs by most seconds."""

    def seconds(result: Result) -> float:
        metrics: dict[str, float] = result.metrics  # type: ignore[assignment]
        return metrics["seconds"] * abs(1 - metrics["speedup"])

    own = [r for r in lineup.found if r.variant == name and r.check == Timing.name]
    apart = [r for r in own if r.metrics.get("verdict") in ("faster", "slower")]
    return max(apart, key=seconds, default=None)


@dataclass
class Explain(Check):
    name, brings = "explain", (*PROOFS, Timing.name)
    budget: float = 120

    def is_excusable(self, result: Result) -> bool:
        return False  # A known failure that is explained has not gone away.

    def deadline(self, lineup: Lineup, name: str) -> float:
        if not 0 < (budget := lineup.options(self, name).budget) < math.inf:
            raise Refusal(f"budget must be above 0, not {budget}")
        return time.monotonic() + budget

    @contextlib.contextmanager
    def searched(self, lineup: Lineup, failure: Result) -> Iterator[Hunt | Narrowing]:
        end = self.deadline(lineup, failure.variant)
        with subject_of_failure(lineup, failure) as subject, contextlib.closing(Tape()) as tape:
            eager = subject.run_eagerly()
            if eager is not subject and eager.agrees(eager.observe(eager.sides.variant)):
                yield Narrowing(subject, eager, end)
            else:
                yield Hunt(eager, tape, end).run()

    @own_work("explain the difference")
    def difference(self, lineup: Lineup, failure: Result, result: Result) -> None:
        with self.searched(lineup, failure) as found:
            if isinstance(found, Hunt):
                report_hunt(result, found)
            else:
                found.report(result)

    @own_work("rank the layers")
    def ranking(self, lineup: Lineup, result: Result) -> None:
        with contextlib.closing(Tape()) as tape:
            rank_layers(result, usual_subject(lineup, result.variant).run_eagerly(), tape)

    @own_work("explain the time")
    def time(self, lineup: Lineup, timed: Result, result: Result) -> None:
        timing, name, phase = lineup.scenario.find(Timing), timed.variant, timed.part
        assert timing
        end, seconds = self.deadline(lineup, name), 2 * timing.effort(lineup, name)[0]
        sides = [TimedSide(timing.make_runner(lineup, k, phase)) for k in (lineup.baseline, name)]
        slowness = Slowness(sides[0], sides[1], 1 if timed.metrics["verdict"] == "slower" else -1)
        slowness.report(result, usual_subject(lineup, name, "backward" in phase), seconds, end)
        result.summary += f", in {phase}" if len(lineup.phases(timing.phases)) > 1 else ""

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in lineup.names[1:]:
            if failure := failure_of(lineup, name):
                fill = partial(self.difference, lineup, failure)
                yield lineup.attempt(name, self, "difference", fill)
            elif lineup.scenario.variants[name].lossy:
                yield lineup.attempt(name, self, "difference", partial(self.ranking, lineup))
            if timed := timed_apart(lineup, name):
                yield lineup.attempt(name, self, "time", partial(self.time, lineup, timed))

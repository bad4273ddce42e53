"""The explain check."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

from ...core.errors import Refusal, own_work
from ...core.lineup import Check, Lineup
from ...core.results import Result, Role, Status
from ..equivalence.reference import Reference
from ..equivalence.sides import Sides
from ..equivalence.training import equivalence_of
from ..timing.check import Timing
from ..timing.metrics import TimingMetrics
from .differences import report_places, report_search
from .fault_search import FaultSearch
from .narrowing import Narrowing
from .places import ExplainMetrics, Place
from .properties import place_of_broken
from .ranking import rank_layers
from .slowness import Slowness
from .subject import Subject, failure_of, new_tape, subject_of_failure
from .time_report import report_slowness
from .times import TimedSide

# One place varies less than the whole, so it can show a difference that `timing` left unclear.
WORTH_A_LOOK = 0.03


def usual_subject(lineup: Lineup, name: str, backward: bool = False) -> Subject:
    sides = Sides(lineup, lineup.baseline, name)
    trial = equivalence_of(lineup.scenario).trial_for(sides, backward)
    return Subject(sides, Reference(lineup, sides.first, trial), "output")


def timed_apart(lineup: Lineup, name: str) -> Result | None:
    """The phase that differs by most seconds, of those with a verdict if there are any."""

    def rank(result: Result) -> tuple[bool, float]:
        found = cast(TimingMetrics, result.metrics)
        return found["verdict"] != "unclear", found["seconds"] * abs(1 - found["speedup"])

    def is_apart(found: TimingMetrics) -> bool:
        if found.get("verdict") == "unclear":
            return abs(math.log(found["speedup"])) > WORTH_A_LOOK
        return found.get("verdict") in ("faster", "slower")

    own = [r for r in lineup.found if r.variant == name and r.check == Timing.name]
    return max((r for r in own if is_apart(cast(TimingMetrics, r.metrics))), key=rank, default=None)


def stands_out(result: Result, timed: Result) -> bool:
    if result.status != Status.PASS:
        return False
    first = cast(ExplainMetrics, result.metrics)["places"][0]
    return abs(first["difference"]) > WORTH_A_LOOK * cast(TimingMetrics, timed.metrics)["seconds"]


@dataclass
class Explain(Check):
    name, role, needs = "explain", Role.ADVICE, (Role.PROOF, Role.PROPERTY, Role.SPEED)
    nothing_to_do = "there is nothing to explain; it needs a check that fails, or that times"
    crosses = True
    budget: float = 120

    def deadline(self, lineup: Lineup, name: str) -> float:
        if not 0 < (budget := lineup.options(self, name).budget) < math.inf:
            raise Refusal(f"budget must be above 0, not {budget}")
        return time.monotonic() + budget

    @contextlib.contextmanager
    def searched(self, lineup: Lineup, failure: Result) -> Iterator[FaultSearch | Narrowing]:
        end = self.deadline(lineup, failure.variant)
        with subject_of_failure(lineup, failure) as subject, new_tape(lineup) as tape:
            eager = subject.run_eagerly()
            if eager is not subject and eager.agrees(eager.observe(eager.sides.variant)):
                yield Narrowing(subject, eager, end)
            else:
                yield FaultSearch(eager, tape, end).run()

    @own_work("explain the difference")
    def difference(self, lineup: Lineup, failure: Result, result: Result) -> None:
        if not (side := lineup.side(failure.variant)).is_one_process:
            # Only the first step is followed, and a later loss tells nothing of it.
            failure = failure_of(lineup, failure.variant, by_step=True) or failure
            with subject_of_failure(lineup, failure) as subject:
                where = subject.draw, subject.part, subject.wrong_paths
                places = side.departure(subject.sides.lineup, failure.variant, *where)
            doubt = None if places else "no module that both have departs from the baseline's"
            return report_places(result, places, doubt, subject.words, "")
        with self.searched(lineup, failure) as found:
            if isinstance(found, FaultSearch):
                report_search(result, found)
            else:
                found.report(result)

    @own_work("explain a broken property")
    def properties(self, lineup: Lineup, broken: list[Result], result: Result) -> None:
        places = [
            place | Place(told=f"for {failure.part}, {place['told']}")
            for failure in broken
            if (place := place_of_broken(lineup, failure))
        ]
        doubt = None if places else "no value on the way to the output was seen to break it"
        report_places(result, places, doubt, "", "")

    @own_work("rank the layers")
    def ranking(self, lineup: Lineup, result: Result) -> None:
        with new_tape(lineup) as tape:
            rank_layers(result, usual_subject(lineup, result.variant).run_eagerly(), tape)

    @own_work("explain the time")
    def time(self, lineup: Lineup, timed: Result, result: Result) -> None:
        timing, name, phase = lineup.scenario.find(Timing), timed.variant, timed.part
        assert timing
        end, seconds = self.deadline(lineup, name), 2 * timing.effort(lineup, name)[0]
        sides = [TimedSide(lineup, k, timing, phase) for k in (lineup.baseline, name)]
        slowness = Slowness(
            sides[0], sides[1], 1 if cast(TimingMetrics, timed.metrics)["speedup"] < 1 else -1
        )
        slowness.measure(usual_subject(lineup, name, "backward" in phase), seconds, end)
        report_slowness(result, slowness)
        result.summary += f", in {phase}" if len(lineup.phases(timing.phases)) > 1 else ""

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in lineup.names:
            broken = [r for r in lineup.found if r.variant == name and r.role == Role.PROPERTY]
            broken = [r for r in broken if "instance" in r.metrics]
            if name != lineup.baseline and (failure := failure_of(lineup, name)):
                fill = partial(self.difference, lineup, failure)
                yield lineup.attempt(name, self, "difference", fill)
            elif broken:
                yield lineup.attempt(
                    name, self, "difference", partial(self.properties, lineup, broken)
                )
            elif lineup.is_lossy(name):
                yield lineup.attempt(name, self, "difference", partial(self.ranking, lineup))
            is_whole = all(
                lineup.side(lineup.stand_in(k)).is_one_process for k in (name, lineup.baseline)
            )
            if is_whole and (timed := timed_apart(lineup, name)):
                result = lineup.attempt(name, self, "time", partial(self.time, lineup, timed))
                if timed.metrics["verdict"] != "unclear" or stands_out(result, timed):
                    yield result

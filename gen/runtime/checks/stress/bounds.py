"""Whether one side keeps to its own memory on one trial, and if not, where it leaves it."""

import bisect
import contextlib
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.kernels import Trespass
from ...core.lineup import Lineup
from ...judge.verdict import is_far_from
from ...script.report import counted
from ...values.kinds import identical
from ...values.trees import Leaves
from ..equivalence.reference import Reference, Trial
from ..equivalence.sides import Sides
from ..equivalence.training import equivalence_of
from ..timing.forks import CAN_FORK, in_fork
from ..timing.lives import without_thread_pool
from .guards import INSIDE, Guard, Poison

COULD_CRASH = "it writes out of bounds, which could crash the run"
FIRST_LOOK_SECONDS = 60


class BoundsFinding(NamedTuple):
    fault: str = ""
    corrupts: bool = False  # Whether it would damage the heap, were there no bands.
    tensors: tuple[str, ...] = ()  # That were looked at.


class BandWritten(Trespass):
    pass


@dataclass
class GuardedRuns:
    reference: Reference

    def run(self, poison: Poison) -> tuple[Leaves, Guard]:
        """The values that count: an attribute may be scratch space."""
        reference, guard = self.reference, Guard(poison)
        prepared = reference.lineup.prepared(reference.name)
        try:
            # A backend would trace the guard, so there only the inputs and weights have bands.
            with guard.watching() if prepared.backend.name == "eager" else contextlib.nullcontext():
                seen = reference.watched(prepared, functools.partial(guard.around_work, prepared))
        finally:
            guard.sweep(list(guard.held))
            if guard.damages:
                raise BandWritten(guard.damages[0])
        state = {k: v for k, v in seen.values.pop("state", {}).items() if " " not in k}
        parts = (seen.values | {"state": state}).items()
        return {f"{part} {k}": v for part, own in parts for k, v in own.items()}, guard

    @functools.cached_property
    def clean(self) -> Leaves:
        return self.run(Poison())[0]

    def differs(self, values: Leaves) -> bool:
        other = {k: v for k, v in self.clean.items() if not identical(v, values.get(k))}
        return bool(other) and is_far_from(other, {k: values.get(k) for k in other})

    def matters(self, poison: Poison) -> bool:
        try:
            return self.differs(self.run(poison)[0])
        except Trespass:
            raise
        except FAILURES:  # As for a NaN that is made an integer.
            return True

    def blame(self, value: float, guard: Guard) -> str:
        """By halves: first the zone, and then how far into it the poison still matters."""
        zones = list(guard.zones)

        def with_first(count: int) -> bool:
            return self.matters(Poison(value, set(zones[: count + 1])))

        count = min(bisect.bisect_left(range(len(zones)), True, key=with_first), len(zones) - 1)
        (number, side), alone = zones[count], {zones[count]}
        reach = bisect.bisect_left(
            range(guard.zones[number, side]),
            True,
            key=lambda spared: not self.matters(Poison(value, alone, spared)),
        )
        if side == INSIDE:
            last = f", as at offset {reach - 1}" if reach else ""
            return (
                f"its result depends on memory that it never wrote{last}, in {guard.every[number]}"
            )
        far = f"up to {counted(reach, 'element')} " if reach else ""
        return f"it reads {far}{side} {guard.every[number]}"

    def fault(self) -> str:
        # A comparison drops a NaN, so the trials take turns with the largest of either sign.
        _ = self.clean
        for value in (math.nan, math.inf * (-1) ** self.reference.draw.number):
            if self.matters(Poison(value)):
                again, guard = self.run(Poison())
                return "" if self.differs(again) else self.blame(value, guard)
        return ""


def bounds_on(lineup: Lineup, name: str, trial: Trial, draw: Draw) -> BoundsFinding:
    runs, kernels = GuardedRuns(Reference(lineup, name, trial, draw)), lineup.scenario.kernels
    kernels.is_strict = True
    try:
        return BoundsFinding(runs.fault(), tensors=tuple(k.partition(" ")[2] for k in runs.clean))
    except Trespass as fault:
        return BoundsFinding(str(fault), isinstance(fault, BandWritten))
    finally:
        kernels.is_strict = False


def writes_out_of_bounds(lineup: Lineup, name: str) -> bool:
    """On the spec's own inputs. In a fork, so that the variant's first call is still to come."""

    def look() -> bool:
        apart, check = Lineup(lineup.case, is_eager=True), equivalence_of(lineup.scenario)
        sides = Sides(apart, apart.baseline, name)
        trial = check.trial_for(sides, check.wants_gradients(sides))
        try:
            GuardedRuns(Reference(apart, name, trial)).run(Poison(math.nan))
        except BandWritten:
            return True
        return False

    with contextlib.suppress(*FAILURES):  # Its results tell why it does not run.
        if CAN_FORK and lineup.side(name).is_here and lineup.case.device_of(name) == "cpu":
            idle = without_thread_pool(bool(lineup.case.settings(name).threads))
            return bool(in_fork(look, FIRST_LOOK_SECONDS, idle))
    return False

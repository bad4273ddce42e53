"""Trying one probe on a variant."""

import contextlib
import gc
import time
from dataclasses import dataclass, field, replace

import torch

from ...core.case import Case
from ...core.draw import is_same_tree
from ...core.errors import FAILURES, Crash, Limit, Skip, explain
from ...core.lineup import Lineup
from ...core.results import Coverage, Status
from ...core.side import remade
from ...judge.verdict import EquivalenceMetrics, Verdict
from ...values.kinds import is_plain
from ...values.trees import tensors_in
from ..equivalence.check import Equivalence
from ..equivalence.comparison import Comparison
from ..equivalence.observation import Observation
from ..equivalence.reference import Reference
from ..equivalence.sides import Sides
from .bounds import bounds_on
from .changes import LAYOUTS, TENSOR_CHANGES
from .excuses import is_excused, usual_size
from .probes import PARAM, Probe, amounts_of, trial_of
from .staging import CALL_KINDS, SHAKES, Stage, Stager

REBUILDING = {PARAM, "redrawn", *SHAKES}
# A trial that takes longer may have left copies of a large model to the collector.
LONG_TRIAL = 0.2


@dataclass
class Outcome:
    """It is inconclusive if the trial is set aside."""

    status: Status
    reason: str = ""
    compared: str = "output"  # The part of equivalence.
    metrics: EquivalenceMetrics = field(default_factory=lambda: EquivalenceMetrics())
    has_raised: bool = False
    has_crashed: bool = False
    corrupts: bool = False
    covered: list[Coverage] = field(default_factory=list)
    is_varied: bool = True  # Whether anything differed from the spec's own case.


def nonfinite_in(seen: Observation) -> set[tuple[str, str, bool]]:
    """The part and path of each such value, and whether it has a NaN."""
    found = set()
    for part, values in seen.values.items():
        for path, value in values.items():
            value = torch.tensor(value, dtype=torch.double) if isinstance(value, float) else value
            if torch.is_tensor(value) and is_plain(value) and value.element_size() > 1:
                if not value.isfinite().all():
                    found.add((part, path, bool(value.isnan().any())))
    return found


def forget_idle_strides(seen: Observation) -> None:
    """That of a dimension of size 1 means nothing."""
    for path, strides in seen.strides.items():
        shape = getattr(seen.values["output"].get(path), "shape", strides)
        seen.strides[path] = tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=False))


class ProbeRunner:
    def __init__(self, sides: Sides, check: Equivalence, stager: Stager, ignored: set[str]) -> None:
        """`ignored` holds the parts of equivalence that are known to fail."""
        self.own = self.shared = sides
        self.check, self.stager, self.ignored = replace(check, equal_nan=True), stager, ignored
        has_gradients = (
            check.wants_gradients(sides) and "gradients" not in ignored and not sides.is_lossy
        )
        self.modes = [False, True] if has_gradients else [False]
        self.is_costly = any(s.backend.name != "eager" for s in (sides.baseline, sides.variant))
        # On the spec's own inputs: the size of each result, and those that are not finite.
        self.usual: dict[str, dict[str, float]] = {}
        self.nonfinite: set[tuple[str, str, bool]] = set()

    def renew(self) -> None:
        """The case's own variants are yet to be timed, and must not compile for other shapes."""
        case = self.own.lineup.case
        self.shared = replace(self.own, lineup=Lineup(remade(Case.redrawn, case, case.draw())))

    def needs_building(self, probe: Probe) -> bool:
        kinds = amounts_of(probe).keys()
        is_apart = kinds & REBUILDING or (kinds & CALL_KINDS and not self.is_costly)
        return bool(is_apart or self.stager.is_built_from_inputs)

    def may_compile(self, probe: Probe) -> bool:
        kinds = amounts_of(probe).keys() & {*LAYOUTS, "after_sizes"}
        return self.is_costly and bool(kinds or self.needs_building(probe))

    def excuses(
        self, comparison: Comparison, seen: Observation, found: Verdict, probe: Probe
    ) -> bool:
        is_small = any(change.kind == "scaled" and change.amount < 1 for change in probe)
        has_values = any(change.kind in TENSOR_CHANGES.keys() - LAYOUTS for change in probe)
        usual = self.usual.get(comparison.part, {}) if has_values and not is_small else {}
        return bool(probe) and is_excused(comparison, seen, found, usual)

    def weigh(self, comparison: Comparison, seen: Observation, probe: Probe) -> Outcome | None:
        if not probe:
            values = comparison.view(comparison.reference.observed()).items()
            self.usual[comparison.part] = {
                path: usual_size(value)
                for path, value in values
                if torch.is_tensor(value) and is_plain(value) and value.numel()
            }
        if comparison.part in self.ignored or not (found := comparison.verdict(seen)):
            return None
        if found.status == Status.FAIL and self.excuses(comparison, seen, found, probe):
            found.mark(Status.INCONCLUSIVE, f"rounding can explain it: {found.reason}")
        return Outcome(
            found.status,
            found.reason or "",
            comparison.part,
            found.metrics,
            covered=[found.covered],
        )

    def compare(self, sides: Sides, stage: Stage, probe: Probe, backward: bool) -> list[Outcome]:
        part = "gradients" if backward else "output"
        is_finite = all(not isinstance(c.amount, float) or abs(c.amount) < torch.inf for c in probe)
        if backward and (not is_finite or "refilled" in amounts_of(probe)):
            return []
        trial = replace(self.check.trial_for(sides, backward), history=stage.history)
        reference = Reference(sides.lineup, sides.first, trial, stage.draw)
        try:
            first = reference.observed()
        except Skip as absence:
            return [Outcome(Status.SKIPPED, str(absence))]
        if not probe:
            self.nonfinite |= nonfinite_in(first)
        elif is_finite and nonfinite_in(first) - self.nonfinite:
            return [Outcome(Status.INCONCLUSIVE, "the baseline is not finite")]
        try:
            seen = sides.observe_second(reference)
            options = sides.lineup.options(self.check, sides.second)
        except (Skip, Limit) as error:
            return [Outcome(Status.of(error), str(error))]
        except FAILURES as error:
            is_crash = isinstance(error, Crash)
            return [Outcome(Status.FAIL, explain(error), part, {}, True, is_crash)]
        if names := sides.variant.weights.unshaken:
            return [Outcome(Status.INCONCLUSIVE, f"it has no match for {names[0]} to shake")]
        for one in (first, seen):
            forget_idle_strides(one)
        parts = (Comparison(sides, reference, part, options) for part in seen.values)
        return list(filter(None, (self.weigh(one, seen, probe) for one in parts)))

    def is_varied(self, probe: Probe, stage: Stage, sides: Sides) -> bool:
        """A redraw or a shake may leave all as it was, as with an item of `data`."""
        kinds, own = amounts_of(probe).keys(), self.own.lineup.case.draw()
        if kinds & {PARAM, "strided", *LAYOUTS, *CALL_KINDS}:
            return True
        if not kinds & REBUILDING:
            return not is_same_tree(stage.draw.given(), own.given())
        if kinds & SHAKES.keys():  # Which are tried only where there are constants.
            return True
        weights = []
        for lineup in (self.own.lineup, sides.lineup):
            (baseline := lineup.prepared(sides.first)).initial.restore()
            weights.append(tensors_in([baseline.weights.copied_state(), lineup.case.draw().values]))
        return not is_same_tree(*weights)

    def outcomes(self, probe: Probe, anew: bool) -> list[Outcome]:
        supervisor, sides = self.own.lineup.session.supervisor, self.shared
        if not (is_apart := anew or self.needs_building(probe)):
            _ = sides.baseline, sides.variant  # What preparing does is not this probe's doing.
        with supervisor.trying(trial_of(probe)):
            supervisor.enter(None)
            stage, found = self.stager.stage(probe, anew), []
            sides = replace(sides, lineup=Lineup(stage.case)) if is_apart else sides
            for backward in self.modes:
                found += self.compare(sides, stage, probe, backward)
                if any(outcome.status == Status.FAIL for outcome in found):
                    break
            is_varied = self.is_varied(probe, stage, sides)
            for outcome in found:
                outcome.is_varied = is_varied
            stage.case.outcomes.known.clear()
        return found

    def attempt(self, probe: Probe, anew: bool = False) -> Outcome:
        """With `anew`, on variants that were never called."""
        began = time.monotonic()
        try:
            found = self.outcomes(probe, anew)
        except FAILURES as error:
            reason = f"the baseline gave no result: {explain(error)}"
            found = [Outcome(Status.INCONCLUSIVE, reason, has_crashed=isinstance(error, Crash))]
        if time.monotonic() > began + LONG_TRIAL:
            gc.collect()
        order = [Status.FAIL, Status.INCONCLUSIVE, Status.PASS, Status.SKIPPED]
        nothing = Outcome(Status.INCONCLUSIVE, "neither side returned or changed anything")
        gravest = min(found, key=lambda outcome: order.index(outcome.status), default=nothing)
        return replace(gravest, covered=[one for outcome in found for one in outcome.covered])


class GuardedRunner(ProbeRunner):
    """It looks at the variant's memory, and leaves its values to the other parts."""

    def is_varied(self, probe: Probe, stage: Stage, sides: Sides) -> bool:
        return True

    def compare(self, sides: Sides, stage: Stage, probe: Probe, backward: bool) -> list[Outcome]:
        part, trial = "gradients" if backward else "output", self.check.trial_for(sides, backward)
        try:
            found = sides.lineup.visit(sides.second, bounds_on, trial, stage.draw)
        except Crash as error:
            return [Outcome(Status.FAIL, explain(error), part, {}, True, True, True)]
        except FAILURES as error:
            status = Status.SKIPPED if isinstance(error, Skip) else Status.INCONCLUSIVE
            return [Outcome(status, explain(error))]
        if not found.fault:
            return [Outcome(Status.PASS, covered=[Coverage(list(found.tensors), trials=1)])]
        if sides.first != sides.second:
            with contextlib.suppress(Limit):  # What the baseline refuses is set aside.
                Reference(sides.lineup, sides.first, trial, stage.draw).observed()
        return [Outcome(Status.FAIL, found.fault, part, has_raised=True, corrupts=found.corrupts)]

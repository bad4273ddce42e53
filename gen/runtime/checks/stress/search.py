"""One variant's search, part by part."""

import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass

from ...core.account import first_few
from ...core.errors import Refusal
from ...core.results import Coverage, Result, Status
from ...judge.verdict import EquivalenceMetrics
from ...script.replay import replay_flags
from .changes import TENSOR_CHANGES
from .plans import Plans
from .probe_runner import Outcome, ProbeRunner
from .probes import BOUNDS, PARAM, Probe, params_of, spell_probe
from .shrinking import Counterexample, Shrinker
from .staging import CALL_KINDS

# The trials of each part, and those of a variant that would compile for each.
TRIALS = {"values": 160, "sizes": 80, "layouts": 40, "weights": 8, "calls": 28, BOUNDS: 12}
COSTLY_TRIALS = {"values": 4, "sizes": 4, "layouts": 4, "weights": 2, "calls": 9, BOUNDS: 2}
FEWEST_SOUND = 0.1  # A share of the trials.
MOST_MISHAPS = 3  # Failures that did not recur, and crashes of the baseline.


class StressMetrics(EquivalenceMetrics, total=False):
    trials: int
    set_aside: int
    counterexample: str
    compared: str
    replay: str
    cut_short: bool


def joined(parts: list[Coverage], trials: int) -> Coverage:
    found = Coverage.joined(parts, trials)
    found.phases = sorted({"forward", *found.phases})
    return found


@dataclass
class Search:
    runner: ProbeRunner
    plans: Plans
    constants: list[str]
    own: Outcome  # On the spec's own inputs.
    trials: int | None
    end: float
    corrupts: bool = False  # Whether it was found to write where it could crash this process.

    def probes(self, part: str) -> Iterable[Probe]:
        first = next(self.plans.of(part), ())
        is_costly = self.runner.is_costly and (part != "values" or self.runner.may_compile(first))
        usual = (COSTLY_TRIALS if is_costly else TRIALS)[part]
        usual += 2 * (self.plans.configs - 1) if part == BOUNDS else 0
        extra = self.plans.configs if part == "sizes" and self.plans.configs > 1 else 0
        return itertools.islice(self.plans.of(part), (self.trials or usual) + extra)

    def report(self, result: Result, found: Counterexample, counts: StressMetrics) -> None:
        self.corrupts = found.outcome.corrupts
        flags = replay_flags(
            self.plans.sizes.case, result, f"{result.part} {spell_probe(found.probe)}"
        )
        result.metrics = {**found.outcome.metrics, **counts, "compared": found.outcome.compared}
        result.metrics |= {"counterexample": spell_probe(found.probe), "replay": flags}
        result.summary, result.details = found.words(), [f"replay: {flags}"]
        is_gradient = found.outcome.compared == "gradients"
        told = f"with {found.words()}{', in the gradients' if is_gradient else ''}"
        result.mark(Status.FAIL, f"{told}: {found.outcome.reason}")

    def is_told(self, probe: Probe) -> bool:
        """Whether it fails without its other calls too, for a size that was found before."""
        alone = tuple(change for change in probe if change.kind not in CALL_KINDS)
        if alone == probe or not (self.plans.has_failed and params_of(probe)):
            return False
        return self.runner.attempt(alone).status == Status.FAIL

    def is_of_values(self, probe: Probe) -> bool:
        """Whether it fails at the spec's own sizes too, while `values` is left out."""
        alone = tuple(change for change in probe if change.kind != PARAM)
        is_mixed = alone != probe and any(change.kind in TENSOR_CHANGES for change in probe)
        return (
            is_mixed
            and not self.plans.has_values
            and self.runner.attempt(alone).status == Status.FAIL
        )

    def shrunk(self, probe: Probe, outcome: Outcome) -> Counterexample:
        found = Counterexample(probe, outcome)
        return Shrinker(self.runner, found, self.constants, self.end).shrink()

    def replay(self, result: Result, probe: Probe) -> None:
        known = self.plans.targets | {PARAM: list(self.plans.sizes.case.params)}
        known["strided"] = ["gradient"] if self.plans.has_gradients else []
        for change in probe:
            if change.target not in known.get(change.kind, [change.target]):
                names = ", ".join(known[change.kind]) or "nothing"
                raise Refusal(f"--replay: {spell_probe((change,))} does not fit; it suits {names}")
        found = self.runner.attempt(probe, anew=True)
        counts = StressMetrics(trials=1, set_aside=int(found.status == Status.INCONCLUSIVE))
        result.metrics, result.covered = counts, joined(found.covered, 1)
        if found.status == Status.FAIL:
            self.report(result, Counterexample(probe, found), counts)
        elif found.status != Status.PASS:
            result.mark(found.status, found.reason)

    def run(self, result: Result, until: float) -> None:
        result.metrics = counts = StressMetrics(trials=0, set_aside=0)
        covered, unvaried = list[Coverage](), 0
        why, mishaps, is_cut = "the budget ended first", list[str](), False
        for probe in self.probes(result.part):
            if len(mishaps) >= MOST_MISHAPS or (is_cut := time.monotonic() > until):
                break
            counts["trials"] += 1
            found = self.runner.attempt(probe)
            if found.status == Status.FAIL and self.is_of_values(probe):
                result.details = ["it fails on some values, whatever the size; see part `values`"]
            elif found.status == Status.FAIL and not self.is_told(probe):
                again = self.runner.attempt(probe, anew=True)
                if again.status == Status.FAIL:
                    return self.report(result, self.shrunk(probe, again), counts)
                words = Counterexample(probe, found).words()
                mishaps.append(
                    f"it differed with {words}, but not when it was prepared anew, so it may depend"
                    f" on earlier calls or on chance: {found.reason}"
                )
            elif found.has_crashed:
                mishaps.append("")
            if found.status != Status.PASS:
                counts["set_aside"], why = counts["set_aside"] + 1, found.reason
            elif not found.is_varied:
                counts["set_aside"], unvaried = counts["set_aside"] + 1, unvaried + 1
            else:
                covered += found.covered
        tried, sound = counts["trials"], counts["trials"] - counts["set_aside"]
        result.summary = f"{tried} tried, {counts['set_aside']} set aside"
        if is_cut:
            counts["cut_short"] = True
            result.summary += ", cut short by the budget"
        result.covered = joined(covered, sound)
        if unvaried == tried > 0 and result.part == "values":
            hint = "list the inputs whose values may be changed under stress's `inputs`"
            result.mark(Status.INCONCLUSIVE, f"every trial had the spec's own numbers; {hint}")
        elif unvaried == tried > 0:
            result.mark(Status.SKIPPED, f"the spec has nothing to vary in {result.part}")
        elif is_cut and self.trials:
            result.mark(
                Status.INCONCLUSIVE, f"the budget ended after {tried} of {self.trials} trials"
            )
        elif any(mishaps):
            result.mark(Status.INCONCLUSIVE, next(filter(None, mishaps)))
        elif not sound or sound < FEWEST_SOUND * tried:
            result.mark(Status.INCONCLUSIVE, f"only {sound} of {tried} trials counted: {why}")
        elif self.runner.own.is_lossy and result.part != BOUNDS:
            result.details = ["it is lossy, so only errors, shapes, NaNs and infinities counted"]
        elif result.part == "values" and (names := self.plans.only_redrawn()):
            result.details = [
                f"only drawn again, unless listed under stress's `inputs`: {first_few(names)}"
            ]

"""Gathering evidence for the judge: only as many runs of the baseline as it takes."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch

from ...core.draw import Draw
from ...core.errors import FAILURES, explain
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.settings import Settings, dtype_of
from ...judge.evidence import ROUNDING, Evidence, Finding, Rule
from ...judge.verdict import judge_leaf
from ...values.trees import Leaves
from .noise import Noise
from .observation import Observation, bytes_of
from .pairing import in_names_of
from .precision import at_precision_of, settings_rounding
from .reference import Reference, Trial, runner_with
from .sides import Sides

MOST_RUNS = 16
MOST_RUN_BYTES = 256 * 2**20  # Of the runs that are held. Large tensors show their spread in few.
JITTER_EVERY = 4  # Each such run moves the inputs, and not the operators.


def like(expected: object, found: object) -> torch.Tensor | None:
    """Another run's value as a tensor, if it has the same form."""
    if isinstance(found, numbers.Complex):
        found = torch.tensor(
            found, dtype=torch.cdouble if isinstance(found, complex) else torch.double
        )
    if isinstance(found, torch.Tensor) and found.shape == getattr(expected, "shape", ()):
        return found
    return None


def has_room(evidence: Iterable[Evidence]) -> bool:
    return sum(bytes_of(run) for one in evidence for run in one.runs) <= MOST_RUN_BYTES


def observe_noisily(
    lineup: Lineup,
    name: str,
    trial: Trial,
    draw: Draw,
    runner: Prepared,
    settings: Settings | None,  # The runner's, by which a recording knows it.
    seed: int,
    rounding: float,
    parts_ties: bool,
) -> Observation:
    if seed % JITTER_EVERY:
        return Reference(lineup, name, trial, draw).watched(runner, Noise(seed, rounding).watching)
    # The last mirrors the first, so that one of them crosses a kink at an input.
    seed, sign = (JITTER_EVERY, -1) if seed == MOST_RUNS else (seed, 1)
    draw = Noise(seed, rounding).jittered(draw, dtype_of(runner.settings.dtype), parts_ties, sign)
    return trial.observe(runner, draw, lineup.case)


@dataclass
class Referee:
    sides: Sides
    reference: Reference
    rule: Rule
    part: str
    wants_resolution: bool = False  # Then what passes gets all the runs too.
    obstacle: str | None = None  # Why a run could not be had.

    def view(self, seen: Observation) -> Leaves:
        """What of a run is judged, by the variant's paths."""
        values = seen.values[self.part]
        is_baseline = self.reference.name == self.sides.first
        return in_names_of(self.sides, self.part, values) if is_baseline else values

    @functools.cached_property
    def rough_settings(self) -> Settings | None:
        """The baseline's, at the variant's precision if that is the lower."""
        lineup, variant = self.sides.lineup, self.sides.variant
        sides = variant, lineup.prepared(self.reference.name)
        ours, theirs = (settings_rounding(lineup, side) for side in sides)
        return at_precision_of(variant, self.reference.settings) if ours > theirs else None

    @functools.cached_property
    def noisy_settings(self) -> Settings | None:
        """For the baseline without a backend, and at the lower precision if it can run in that."""
        reference = self.reference
        with contextlib.suppress(*FAILURES):
            if self.rough_settings and reference.observed(self.rough_settings):
                return self.rough_settings
        is_eager = reference.lineup.prepared(reference.name).backend.name == "eager"
        return None if is_eager else reference.settings

    @functools.cached_property
    def runner(self) -> Prepared:
        return self.reference.lineup.hold(self.reference.name, runner_with, self.noisy_settings)

    @property
    def unshown_rounding(self) -> float:
        """That of the rule, if the runner's dtypes do not show it."""
        dtypes = (self.noisy_settings or self.reference.settings).with_amp().dtypes()
        shown = max((ROUNDING[dtype] for dtype in dtypes), default=ROUNDING[torch.float32])
        return self.rule.rounding if self.rule.rounding > shown else 0

    def noisy_run(self, seed: int) -> Observation:
        reference = self.reference
        how = self.noisy_settings, seed, self.unshown_rounding, self.rule.has_kinks

        def look() -> Observation:
            given = reference.trial, reference.draw, self.runner
            return reference.lineup.visit(reference.name, observe_noisily, *given, *how)

        return reference.once(how, look)

    def values_of(self, run: Callable[[], Observation]) -> Leaves:
        try:
            seen = run()
            # With other random numbers it tells nothing of rounding.
            is_alike = seen.random_state == self.reference.observed().random_state
        except FAILURES as error:
            self.obstacle = f"{explain(error).splitlines()[0]:.100}"
            return {}
        return self.view(seen) if is_alike else {}

    def add_exact(self, evidence: dict[str, Evidence]) -> None:
        wide = self.reference.in_float64(self.sides.variant)
        values = self.values_of(lambda: self.reference.observed(wide))
        for path, one in evidence.items():
            one.exact = like(one.expected, values.get(path))

    def add_run(self, evidence: dict[str, Evidence], seed: int) -> None:
        values = self.values_of(lambda: self.noisy_run(seed))
        unmoved: Leaves = {}
        if values and self.rule.is_mutual and self.noisy_settings:
            unmoved = self.values_of(lambda: self.reference.observed(self.noisy_settings))
        for path, one in evidence.items():
            if (run := like(one.expected, values.get(path))) is not None:
                one.runs.append(run)
                one.unmoved = like(one.expected, unmoved.get(path))

    @functools.cached_property
    def of_variant(self) -> "Referee":
        theirs = self.reference
        own = Reference(theirs.lineup, self.sides.second, theirs.trial, theirs.draw)
        return replace(self, reference=own)

    def add_own_exact(self, evidence: dict[str, Evidence]) -> None:
        """Without its backend it would be another variant."""
        seen = {path: Evidence(one.expected, None) for path, one in evidence.items()}
        if self.sides.variant.backend.name == "eager":
            self.of_variant.add_exact(seen)
        for path, one in evidence.items():
            one.own_exact = seen[path].exact

    def add_own_runs(self, evidence: dict[str, Evidence]) -> None:
        seen = {path: Evidence(one.expected, None) for path, one in evidence.items()}
        for seed in range(1, MOST_RUNS // 2 + 1):
            if has_room([*evidence.values(), *seen.values()]):
                self.of_variant.add_run(seen, seed)
        for path, one in evidence.items():
            one.own_runs = seen[path].runs

    def findings(self, evidence: dict[str, Evidence], wants_exact: bool) -> dict[str, Finding]:
        """The runs double until all passes, or there are enough to call it wrong."""
        found: dict[str, Finding] = {}

        def is_open(finding: Finding) -> bool:
            return self.wants_resolution or self.sides.wants_all or not finding.is_pass

        def open_among(paths: dict[str, Evidence], is_complete: bool) -> dict[str, Evidence]:
            for path, one in paths.items():
                found[path] = judge_leaf(replace(one, is_complete=is_complete), self.rule)
            return {k: v for k, v in paths.items() if found[k].in_values and is_open(found[k])}

        if wants_exact:
            self.add_exact(evidence)
        takes_runs = self.sides.wants_all or not (self.rule.is_given or self.rule.bitwise)
        waiting, seed = open_among(evidence, not takes_runs), 0
        waiting = {k: v for k, v in waiting.items() if found[k].tolerance}
        while takes_runs and waiting and seed < MOST_RUNS and has_room(waiting.values()):
            self.add_run(waiting, seed := seed + 1)
            if seed.bit_count() == 1 and seed < MOST_RUNS:
                waiting = open_among(waiting, False)
        if not takes_runs:
            waiting = {k: v for k, v in waiting.items() if found[k].doubt}
        if waiting and not wants_exact:
            self.add_exact(waiting)
        waiting = open_among(waiting, True)
        # A right variant may round more often than the baseline, or elsewhere.
        is_rival = self.sides.first != self.sides.second
        for add in (self.add_own_exact, self.add_own_runs) if takes_runs and is_rival else ():
            failed = {k: v for k, v in waiting.items() if found[k].problem or self.wants_resolution}
            failed = {k: v for k, v in failed.items() if v.runs}
            if failed and has_room(failed.values()):
                add(failed)
                open_among(failed, True)
        for path, one in waiting.items():
            if found[path].problem and takes_runs and self.obstacle and not one.runs:
                found[path].problem = (
                    f"{found[path].problem} (rounding was not measured: {self.obstacle})"
                )
        return found

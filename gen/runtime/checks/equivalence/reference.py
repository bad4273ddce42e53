"""The baseline's observations, at its own precision and at the referees'."""

from dataclasses import dataclass, replace

import torch

from ...core.case import Case
from ...core.errors import FAILURES, explain
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.settings import Settings
from .kinks import nudged
from .observation import Observation, observe
from .tolerance import rounding_of


def settings_rounding(prepared: Prepared) -> float:
    settings = prepared.settings
    dtypes = {prepared.conditions.dtype, *settings.dtypes()}
    if settings.tf32 and prepared.device.type == "cuda":
        dtypes.add(torch.float16)
    return max(map(rounding_of, dtypes))


def at_precision_of(prepared: Prepared, settings: Settings) -> Settings:
    theirs = prepared.settings
    settings = replace(settings, dtype=theirs.dtype, tf32=theirs.tf32, amp=theirs.amp)
    half = theirs.half or theirs.autocast
    return replace(settings, autocast=half, loss_scale=theirs.loss_scale)


@dataclass
class Trial:
    """One set of inputs, and how a side is run on it."""

    number: int = 0
    with_backward: bool = False
    is_primed: bool = False  # Whether a call on the first inputs goes before.

    def observe(self, case: Case, prepared: Prepared, nudge: int = 0) -> Observation:
        draw = nudged(case.draw(self.number), nudge) if nudge else case.draw(self.number)
        after = case.draw() if self.is_primed else None
        return observe(prepared, draw, self.with_backward, after)


@dataclass
class Reference:
    lineup: Lineup
    name: str
    trial: Trial

    @property
    def settings(self) -> Settings:
        return self.lineup.case.settings(self.name)

    def observed(
        self, settings: Settings | None = None, again: bool = False, nudge: int = 0
    ) -> Observation:
        """As it is, under other settings, a second time, or on nudged inputs."""
        lineup, name = self.lineup, self.name

        def look() -> Observation:
            side = lineup.prepare(name, settings) if settings else lineup.prepared(name)
            return self.trial.observe(lineup.case, side, nudge)

        # As text: a dataclass's __hash__ would call a `hash` that the spec's code defines.
        key = repr((name, self.trial, settings, again, nudge))
        return lineup.case.outcomes.get(key, look)

    def referees(self, variant: Prepared) -> tuple[Observation, Observation] | str:
        """The baseline in float64, and at the precision of the less precise side."""
        baseline, own = self.lineup.prepared(self.name), self.settings
        # Rounding that both sides' inputs went through is no error of either.
        dtype = own.dtype if own.dtype == variant.settings.dtype else None
        exact = replace(own, dtype=dtype, autocast=None, amp=None, loss_scale=None)
        is_rougher = settings_rounding(variant) > settings_rounding(baseline)
        rough = at_precision_of(variant, own) if is_rougher else None
        try:
            opinions = self.observed(replace(exact, widen=True)), self.observed(rough)
        except FAILURES as error:
            return f"{explain(error).splitlines()[0]:.100}"
        if any(seen.random_state != self.observed().random_state for seen in opinions):
            return "it draws other random numbers"
        return opinions

"""The baseline's observations on one trial: as it is, and as the referee's runs."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...core.case import Case
from ...core.draw import Draw
from ...core.errors import FAILURES, explain
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.seeds import TRIAL_STRIDE
from ...core.session import Outcomes
from ...core.settings import Settings
from ...values.constants import shake_constants
from ...values.trees import tensors_in
from .kinks import nudged
from .observation import History, Observation, bytes_of, observe

# A trial that holds more is run again for each variant, and not kept.
MOST_KEPT_BYTES = 32 * 2**20


@dataclass
class Trial:
    """One set of inputs, and how a side is run on it."""

    number: int = 0
    with_backward: bool = False
    is_primed: bool = False  # Whether a call on the first inputs goes before.
    history: History | None = None  # Other calls around it.
    is_unseen: bool = False  # Whether inputs that cannot be drawn again are disturbed.
    is_shaken: bool = False  # Whether each side's constant weights are, where they lie.

    def draw_of(self, case: Case) -> Draw:
        if self.is_shaken:
            return replace(case.draw(), shake=shake_constants)
        return case.draw().unseen(TRIAL_STRIDE)[0] if self.is_unseen else case.draw(self.number)

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        history = History([case.draw()]) if self.is_primed else self.history
        return observe(prepared, draw, self.with_backward, history, like)


class Reference:
    def __init__(self, lineup: Lineup, name: str, trial: Trial, draw: Draw | None = None) -> None:
        self.lineup, self.name, self.trial = lineup, name, trial
        self.draw, self.runs = draw or trial.draw_of(lineup.case), Outcomes()

    @classmethod
    @contextlib.contextmanager
    def of(cls, lineup: Lineup, name: str, trial: Trial) -> Iterator["Reference"]:
        # As text: a dataclass's __hash__ would call a `hash` that the spec's code defines.
        key, kept = repr((name, trial)), lineup.case.outcomes
        reference = kept.get(key, lambda: cls(lineup, name, trial))
        try:
            yield reference
        finally:
            if trial.number > 1 or reference.held_bytes() > MOST_KEPT_BYTES:
                kept.known.pop(key, None)
                reference.runs.known.clear()

    def held_bytes(self) -> int:
        inputs = tensors_in(self.draw.inputs).values() if self.trial.number else ()
        seen = [run for run, _ in self.runs.known.values() if run]
        return sum(map(bytes_of, inputs)) + sum(run.copied_bytes() for run in seen)

    @functools.cached_property
    def settings(self) -> Settings:
        return self.lineup.case.settings(self.name)

    def observed(
        self, settings: Settings | None = None, again: bool = False, nudge: float = 0, seed: int = 0
    ) -> Observation:
        """As it is, under other settings, a second time, or on nudged inputs."""
        lineup, name = self.lineup, self.name

        def look() -> Observation:
            like = self.observed(settings) if again else None
            side = lineup.prepare(name, settings) if settings else lineup.prepared(name)
            draw = nudged(self.draw, nudge, seed) if nudge else self.draw
            return self.trial.observe(side, draw, lineup.case, like)

        return self.runs.get(repr((settings, again, nudge, seed)), look)

    def remember(self, seen: Observation) -> None:
        """The baseline's own run, if that has been made."""
        self.runs.get(repr((None, False, 0, 0)), lambda: seen)

    def in_float64(self, variant: Prepared) -> Settings:
        # Rounding that both sides' inputs went through is no error of either.
        dtype = self.settings.dtype if self.settings.dtype == variant.settings.dtype else None
        return replace(
            self.settings, dtype=dtype, autocast=None, amp=None, loss_scale=None, widen=True
        )

    def opinion(
        self, settings: Settings | None, nudge: float = 0, seed: int = 0
    ) -> Observation | str:
        """A run that can speak on rounding, or why there is none."""
        try:
            seen = self.observed(settings, False, nudge, seed)
        except FAILURES as error:
            return f"{explain(error).splitlines()[0]:.100}"
        return (
            seen
            if seen.random_state == self.observed().random_state
            else "it draws other random numbers"
        )

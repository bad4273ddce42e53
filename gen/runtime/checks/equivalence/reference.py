"""The baseline's observations on one trial: as it is, and as the referee's runs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...core.case import Case
from ...core.draw import Draw
from ...core.lineup import Lineup
from ...core.prepared import Prepared, Watcher
from ...core.seeds import TRIAL_STRIDE
from ...core.session import Outcomes
from ...core.settings import Settings
from ...core.side import noting
from ...values.trees import tensors_in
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

    def draw_of(self, case: Case) -> Draw:
        if not self.is_unseen:
            return case.draw(self.number)
        return noting(case.draw().unseen(TRIAL_STRIDE)[0], Trial.draw_of, self, case)

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        history = History([case.draw()]) if self.is_primed else self.history
        return observe(prepared, draw, self.with_backward, history, like)


def runner_with(lineup: Lineup, name: str, settings: Settings | None) -> Prepared:
    return lineup.prepare(name, settings) if settings else lineup.prepared(name)


def observe_side(
    lineup: Lineup,
    name: str,
    trial: Trial,
    draw: Draw,
    settings: Settings | None = None,
    again: bool = False,  # Which a recording keeps apart.
    like: Observation | None = None,
) -> Observation:
    return trial.observe(runner_with(lineup, name, settings), draw, lineup.case, like)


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

    def once(self, key: object, look: Callable[[], Observation]) -> Observation:
        """A referee's run, which other parts and variants may share if it is small."""
        seen: Observation = self.runs.get(repr(key), look)
        if seen.copied_bytes() > MOST_KEPT_BYTES:
            del self.runs.known[repr(key)]
        return seen

    def observed(self, settings: Settings | None = None, again: bool = False) -> Observation:
        """As it is, under other settings, or a second time."""
        lineup, name = self.lineup, self.name

        def look() -> Observation:
            like = self.observed(settings) if again and lineup.side(name).is_here else None
            return lineup.visit(name, observe_side, self.trial, self.draw, settings, again, like)

        return self.runs.get(repr((settings, again)), look)

    def watched(self, side: Prepared, watcher: Watcher) -> Observation:
        side.watcher = watcher
        try:
            return self.trial.observe(side, self.draw, self.lineup.case)
        finally:
            side.watcher = contextlib.nullcontext

    def remember(self, seen: Observation) -> None:
        """The baseline's own run, if that has been made."""
        self.runs.get(repr((None, False)), lambda: seen)

    def in_float64(self, variant: Prepared) -> Settings:
        # Rounding that both sides' inputs went through is no error of either.
        dtype = self.settings.dtype if self.settings.dtype == variant.settings.dtype else None
        return self.settings.widened(dtype)

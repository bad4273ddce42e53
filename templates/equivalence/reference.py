"""The baseline's observations, at its own precision and at the referees'."""

from dataclasses import dataclass

import torch

from ..core.draw import Draw
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.scope import FAILURES, Table, explain
from ..core.settings import dtype_of
from .kinks import nudged
from .observation import Observation, observe
from .tolerance import rounding_of


def settings_rounding(prepared: Prepared) -> float:
    dtypes = [
        prepared.dtype,
        *(dtype_of(prepared.settings, k) for k in ("autocast", "half")),
    ]
    if prepared.settings.get("tf32") and prepared.device.type == "cuda":
        dtypes.append(torch.float16)
    return max(map(rounding_of, dtypes))


def precision_of(prepared: Prepared) -> Table:
    """As changes to the baseline's settings."""
    settings = prepared.settings
    found = {name: settings.get(name) for name in ("dtype", "tf32", "loss_scale")}
    half = settings.get("half") or settings.get("autocast")
    return found | {"autocast": half, "amp": settings.get("amp", "O0")}


@dataclass(frozen=True)
class Reference:
    """For one set of inputs, with or without a backward."""

    lineup: Lineup
    trial: int
    with_backward: bool
    is_primed: bool = False  # Whether a call on the first inputs goes before.

    @property
    def baseline(self) -> Prepared:
        return self.lineup.prepared(self.lineup.baseline)

    def look_at(self, prepared: Prepared) -> Observation:
        return self.observe(prepared, self.lineup.draw(self.trial))

    def observe(self, prepared: Prepared, draw: Draw) -> Observation:
        after = self.lineup.draw() if self.is_primed else None
        return observe(prepared, draw, self.with_backward, after)

    def observed(
        self, changes: Table | None = None, again: bool = False, nudge: int = 0
    ) -> Observation:
        """The baseline; with `changes`, under other settings, or on nudged inputs."""

        def look() -> Observation:
            if changes:
                return self.look_at(self.lineup.prepare(self.lineup.baseline, changes))
            draw = self.lineup.draw(self.trial)
            return self.observe(self.baseline, nudged(draw, nudge) if nudge else draw)

        # Not self: a dataclass's __hash__ would call a `hash` that the spec's code defines.
        key = repr(({**vars(self), "lineup": None}, changes, again, nudge))
        seen: Observation = self.lineup.outcomes.get(key, look)
        self.lineup.draws_random |= bool(seen.random_state)
        return seen

    def referees(self, variant: Prepared) -> tuple[Observation, Observation] | str:
        """The baseline in float64, and at the precision of the less precise side."""
        # Rounding that both sides' inputs went through is no error of either.
        casts = {side.settings.get("dtype") for side in (self.baseline, variant)}
        exact: Table = {"dtype": casts.pop() if len(casts) == 1 else None}
        exact |= {"autocast": None, "amp": "O0", "loss_scale": None, "widen": True}
        is_rougher = settings_rounding(variant) > settings_rounding(self.baseline)
        rough = precision_of(variant) if is_rougher else None
        try:
            opinions = self.observed(exact), self.observed(rough)
        except FAILURES as error:
            return f"{explain(error).splitlines()[0]:.100}"
        if any(seen.random_state != self.observed().random_state for seen in opinions):
            return "it draws other random numbers"
        return opinions

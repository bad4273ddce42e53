"""One variant as a contest of environments, on which the usual checks work."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..checks.equivalence.observation import Observation
from ..checks.equivalence.reference import Reference
from ..checks.equivalence.sides import Sides
from ..core.account import Account
from ..core.errors import FAILURES, Skip, explain
from ..core.lineup import Check, Fill, Lineup
from ..core.prepared import Prepared
from ..core.results import Result
from ..values.trees import Leaves
from .peer import Peer
from .service import sample_draws


def rename_outside(seen: Observation, theirs: list[str]) -> None:
    """The names of what work reaches by itself are those of variables, which a commit may change."""
    if len(seen.outside) != len(theirs) or set(seen.outside) == set(theirs):
        return
    names = dict(zip(seen.outside, theirs, strict=True))
    names |= {f"gradient of {k}": f"gradient of {v}" for k, v in names.items()}
    for part in seen.values.keys() & {"state", "gradients"}:
        seen.values[part] = {names.get(k, k): v for k, v in seen.values[part].items()}
    if "state" in seen.changed:
        seen.changed["state"] = {names.get(k, k) for k in seen.changed["state"]}


class VariantAcross:
    """Its names are the environments. This process is in the first."""

    def __init__(self, lineup: Lineup, variant: str, peers: dict[str, Peer]) -> None:
        self.lineup, self.variant, self.peers = lineup, variant, peers
        self.names = list(peers)
        self.rechecks: list[Callable[[str], str | None]] = []

    @property
    def account(self) -> Account:
        return self.lineup.account

    def ask(self, environment: str, request: str, *args: object) -> Any:
        self.lineup.session.supervisor.enter(self.variant)
        return self.peers[environment].ask(request, self.variant, *args)

    @property
    def is_alone(self) -> bool:
        """Then its demands can only speak of the environments, and else of the variants."""
        return len(self.lineup.scenario.variants) == 1

    def sides(self, name: str) -> Sides:
        lineup, variant, first = self.lineup, self.variant, self.names[0]
        if name == first:
            return Sides(lineup, variant, variant, first, True)
        return SidesAcross(
            lineup, variant, variant, first, True, True, across=self, environment=name
        )

    def result(self, name: str, check: str, part: str) -> Result:
        return Result(self.variant, check, part, environment=name)

    def attempt(self, name: str, check: Check, part: str, fill: Fill) -> Result:
        """Without `assert`, which only the environment's own process can evaluate."""
        result = self.result(name, check.name, part)
        try:
            fill(result)
            if name == self.names[0]:
                settings = self.lineup.prepared(self.variant).describe()
            else:
                settings = self.ask(name, "settings")
            result.settings = settings | result.settings
            return result
        except FAILURES as error:
            return self.result(name, check.name, part).blame(error)


@dataclass(kw_only=True)
class SidesAcross(Sides):
    """The second side has the first's settings and names, and runs in a peer."""

    across: VariantAcross
    environment: str

    @property
    def variant(self) -> Prepared:
        try:
            return self.baseline
        except FAILURES as error:
            cause = explain(error).splitlines()[0]
            raise Skip(f"it does not run in {self.against}: {cause}") from None

    def translate(self, values: Leaves) -> Leaves:
        return values

    def observe_second(self, reference: Reference) -> Observation:
        drawn = None
        with contextlib.suppress(*FAILURES):
            # First, so that all that it draws is in the store.
            drawn = reference.observed().random_state
        saved = self.across.ask(self.environment, "observe", reference.trial)
        seen: Observation = torch.load(io.BytesIO(saved), weights_only=False)
        with contextlib.suppress(*FAILURES):
            rename_outside(seen, reference.observed().outside)
        if drawn and seen.random_state:
            theirs = seen.random_state, self.across.ask(self.environment, "draws")
            seen.draws_apart = theirs != (drawn, sample_draws(self.baseline.device))
        return seen

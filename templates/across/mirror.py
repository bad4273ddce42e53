"""One variant as a lineup of environments, on which the usual checks work."""

import contextlib
import copy
import dataclasses
import io
from typing import Any

import torch

from ..core.draw import Draw
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.results import Result
from ..core.scope import FAILURES, Skip, Table, explain
from ..equivalence.check import usual_trials
from ..equivalence.observation import Observation
from ..equivalence.reference import Reference
from .peer import Peer
from .service import sample_draws


def without_demands(options: Table) -> Table:
    """These speak of a variant beside the spec's baseline, not beside itself."""
    return {k: v for k, v in options.items() if k not in ("assert", "min_speedup")}


class Mirror(Lineup):
    """Its baseline is the first environment, which this process is in."""

    def __init__(self, home: Lineup, variant: str, peers: dict[str, Peer]) -> None:
        super().__init__(home.session, home.number, home.case, home.device)
        self.home, self.variant, self.peers = home, variant, peers
        self.variants, self.baseline = list(peers), next(iter(peers))
        checks = {k: without_demands(v) for k, v in home.scenario["checks"].items()}
        self.scenario = home.scenario | {"checks": checks}
        self.scenario["variants"] = {name: {} for name in peers}
        self.features = without_demands(home.features)
        self.features["look_at_variant"] = self.look_elsewhere

    def ask(self, environment: str, request: str, *args: Any) -> Any:
        self.session.enter(self.variant)
        return self.peers[environment].ask(request, self.variant, *args)

    def draw(self, trial: int = 0) -> Draw:
        return self.home.draw(trial)

    def scope(self, name: str) -> Table:
        return self.home.scope(self.variant)

    def options(self, check: str, name: str) -> Table:
        self.prepared(name)
        given = without_demands(self.home.options(check, self.variant))
        return {"trials": usual_trials(self.home)} | given

    def prepare(self, name: str, changes: Table | None = None) -> Prepared:
        if changes is not None:
            return self.home.prepare(self.variant, changes)
        try:
            prepared = self.home.prepared(self.variant)
        except FAILURES as error:
            if name == self.baseline:
                raise
            cause = explain(error).splitlines()[0]
            raise Skip(f"it does not run in {self.baseline}: {cause}") from None
        if name == self.baseline:
            return prepared
        stand_in: Any = copy.copy(prepared)
        stand_in.is_elsewhere, stand_in.translate = True, dict
        stand_in.describe = lambda: self.ask(name, "settings")
        return stand_in  # type: ignore[no-any-return]

    def look_elsewhere(self, name: str, reference: Reference) -> Observation:
        drawn = None
        with contextlib.suppress(*FAILURES):
            # First, so that all that it draws is in the store.
            drawn = reference.observed().random_state
        bare = dataclasses.replace(reference, lineup=None)  # type: ignore[arg-type]
        saved = io.BytesIO(self.ask(name, "observe", bare))
        seen: Observation = torch.load(saved, weights_only=False)
        if drawn and seen.random_state:
            ours = drawn, sample_draws(reference.baseline.device)
            seen.draws_apart = ours != (seen.random_state, self.ask(name, "draws"))
        return seen

    def relabelled(self, result: Result) -> Result:
        result.variant, result.environment = self.variant, result.variant
        if result.reason and result.status in ("fail", "inconclusive"):
            result.reason = result.reason.replace(
                f"the baseline, {self.baseline},", "the baseline"
            )
            result.reason = result.reason.replace("the baseline", self.baseline)
        return result

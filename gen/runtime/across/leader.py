"""The checks of the process that leads a comparison. It is in the first environment."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..checks.equivalence.check import Equivalence
from ..checks.equivalence.training import equivalence_of
from ..checks.timing.check import Timing
from ..core.errors import FAILURES
from ..core.lineup import Lineup
from ..core.results import Result, Status
from ..core.scenario import Check, Scenario
from ..core.scope import Scope
from .mirror import Mirror
from .peer import Peer
from .restarts import time_across
from .store import Store


@dataclass
class Leader:
    peers: dict[str, Peer]
    store: Store
    restarts: int
    on_environment: Callable[[str, Scope], None]

    def __post_init__(self) -> None:
        self.undescribed = list(self.peers)[1:]

    def open_case(self, lineup: Lineup) -> list[Mirror]:
        self.store.clear()
        for peer in self.peers.values():
            peer.unit = lineup.case.number, lineup.case.values, lineup.case.device
        for name in list(self.undescribed):
            with contextlib.suppress(*FAILURES):  # Each variant will meet it again.
                self.on_environment(name, self.peers[name].ask("environment"))
                self.undescribed.remove(name)
        return [Mirror(lineup, name, self.peers) for name in lineup.names]

    def mirrors(self, lineup: Lineup) -> list[Mirror]:
        return lineup.case.outcomes.get("mirrors", lambda: self.open_case(lineup))

    def checks(self, scenario: Scenario) -> list[Check]:
        """Equivalence is checked across environments even if the spec has no such check."""
        checks: list[Check] = [EquivalenceAcross(leader=self, check=equivalence_of(scenario))]
        if timing := scenario.find(Timing):
            checks.append(TimingAcross(leader=self, check=timing))
        return checks

    def stop(self) -> None:
        for peer in self.peers.values():
            peer.stop()


@dataclass(kw_only=True)
class CheckAcross(Check):
    leader: Leader

    def is_excusable(self, result: Result) -> bool:
        """A variant that is known to be wrong may still agree with itself, or not."""
        return result.status == Status.ERROR


@dataclass(kw_only=True)
class EquivalenceAcross(CheckAcross):
    name = Equivalence.name
    check: Equivalence

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for mirror in self.leader.mirrors(lineup):
            for _, results in self.check.judge(mirror, mirror.sides, shows_first=False):
                yield from results


@dataclass(kw_only=True)
class TimingAcross(CheckAcross):
    name, brings = Timing.name, Timing.brings
    check: Timing

    def run(self, lineup: Lineup) -> Iterator[Result]:
        mirrors = self.leader.mirrors(lineup)
        for phase in lineup.phases(self.check.phases):
            yield from time_across(self.check, mirrors, phase, self.leader.restarts)

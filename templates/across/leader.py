"""The process that leads a comparison of environments. It is in the first of them."""

import contextlib
from collections.abc import Iterator

from ..core.lineup import Lineup
from ..core.main import main
from ..core.results import Result
from ..core.scope import FAILURES, Table
from ..equivalence.check import check_equivalence
from .mirror import Mirror
from .peer import Peer
from .restarts import time_across
from .service import scenario_across
from .store import Store


class Leader:
    def __init__(self, features: Table) -> None:
        self.features, self.order = features, features["supervisor"].order
        self.peers = {
            order["environment"]: Peer(order) for order in self.order["peers"]
        }
        self.store = Store(self.order["store"], is_source=True)
        self.undescribed = list(self.peers)[1:]

    def open_case(self, lineup: Lineup) -> list[Mirror]:
        self.store.clear()
        for peer in self.peers.values():
            peer.unit = lineup.number, lineup.case, lineup.device
        for name in list(self.undescribed):
            with contextlib.suppress(*FAILURES):  # Each variant will meet it again.
                found = self.peers[name].ask("environment")
                self.features["supervisor"].describe(name, found)
                self.undescribed.remove(name)
        return [Mirror(lineup, name, self.peers) for name in lineup.variants]

    def mirrors(self, lineup: Lineup) -> list[Mirror]:
        found: list[Mirror] = lineup.outcomes.get(
            "mirrors", lambda: self.open_case(lineup)
        )
        return found

    def equivalence(self, lineup: Lineup) -> Iterator[Result]:
        for mirror in self.mirrors(lineup):
            yield from map(mirror.relabelled, check_equivalence(mirror))

    def timing(self, lineup: Lineup) -> Iterator[Result]:
        for phase in lineup.phases("timing"):
            yield from time_across(self.mirrors(lineup), phase, self.order["restarts"])

    def known_failures(self, lineup: Lineup, result: Result) -> None:
        """A variant that is known to be wrong may still agree with itself, or not."""
        if result.status == "error" and "known_failures" in self.features:
            self.features["known_failures"](lineup, result)


def lead_peers(scenario: Table, features: Table, words: list[str]) -> int:
    leader = Leader(features)
    own = {
        k: getattr(leader, k)
        for k in ("equivalence", "timing", "known_failures", "store")
    }
    # Variants that are compared only with themselves need no weights in common.
    own["must_share"] = "equivalence" in features
    try:
        return main(
            scenario_across(scenario, leader.order["environment"]),
            features | own,
            words,
        )
    finally:
        for peer in leader.peers.values():
            peer.stop()

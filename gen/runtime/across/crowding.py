"""Whether the machine was busy while the peers were timed. Needs no torch."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..checks.timing.machine_state import LoadMonitor, Mark, crowded_spans
from ..checks.timing.stalls import lost_seconds, queued_seconds


class Stalls(NamedTuple):
    """Of one peer, so far."""

    queued: float
    used: float  # CPU seconds.
    is_alone: bool  # Whether all its timed work stays on the calling thread.


class PeerMonitor(LoadMonitor):
    """Each rebuild has processes of its own, which must be asked before they end."""

    def __init__(self, ask_peers: Callable[[], list[Stalls]]) -> None:
        self.paces = []
        self.ask_peers = ask_peers
        self.spans: list[tuple[Mark, Mark]] = []
        self.shared: set[int] = set()  # The rebuilds whose work used other threads.

    def mark(self, peers: list[Stalls]) -> Mark:
        lost, others = lost_seconds()
        lost += sum(peer.queued for peer in peers) - queued_seconds()
        return time.monotonic(), lost, others - sum(peer.used for peer in peers)

    def begin(self) -> None:
        super().begin()
        now = self.mark(self.ask_peers())
        self.spans.append((now, now))

    def look(self) -> None:
        """After the rounds of a rebuild."""
        self.spans[-1] = self.spans[-1][0], self.mark(peers := self.ask_peers())
        if not all(peer.is_alone for peer in peers):
            self.shared.add(len(self.spans) - 1)

    def crowded(self) -> set[int]:
        return crowded_spans(self.spans) if 2 * len(self.shared) > len(self.spans) else set()

"""Which rank has entered which collective, and who waits for whom. Needs no torch."""

import collections
from dataclasses import dataclass, field
from typing import NamedTuple


class Entered(NamedTuple):
    """One rank's call of a collective."""

    channel: str  # Calls meet in their order on one: a group, or a sender and a receiver.
    members: tuple[int, ...]
    kind: str
    form: str  # What all members must agree on.
    words: str
    size: int  # In bytes.
    line: str = ""

    def __str__(self) -> str:
        return self.words + (f", at {self.line}" if self.line else "")


def named_ranks(ranks: list[int]) -> str:
    *others, last = map(str, ranks)
    return f"ranks {', '.join(others)} and {last}" if others else f"rank {last}"


def by_ranks(told: dict[int, str]) -> list[str]:
    """Those that do the same are named together."""
    groups: dict[str, list[int]] = {}
    for rank in sorted(told):
        groups.setdefault(told[rank], []).append(rank)
    return [f"{named_ranks(ranks)}: {words}" for words, ranks in groups.items()]


@dataclass
class Ledger:
    unmet: dict[tuple[str, int], collections.deque[Entered]] = field(
        default_factory=lambda: collections.defaultdict(collections.deque)
    )
    clash: str = ""

    def enter(self, rank: int, call: Entered) -> None:
        self.unmet[call.channel, rank].append(call)
        queues = {member: self.unmet[call.channel, member] for member in call.members}
        if all(queues.values()):
            met = {member: queue.popleft() for member, queue in queues.items()}
            if len({one.form for one in met.values()}) > 1 and not self.clash:
                lines = by_ranks({member: str(one) for member, one in met.items()})
                self.clash = "\n".join(["the ranks enter unlike collectives", *lines])

    def waiting(self) -> dict[int, Entered]:
        """The first call of each rank that some member has not joined."""
        return {rank: queue[0] for (_, rank), queue in self.unmet.items() if queue}

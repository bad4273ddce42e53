"""A group of ranks, as the leading process sees it. Nothing that they do can hang it."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

from ..core.errors import Crash, Refusal
from ..remote.exits import describe_exit
from ..remote.messages import Outbox, unpacked_answer
from .ledger import Ledger, by_ranks, named_ranks
from .member import PULSE, RankErrand
from .wiring import LONGEST_WAIT, hear, tell

# For how many seconds all must stand still in a collective that the others have not entered.
STILL_ASLEEP, STILL_SPINNING = 2 * PULSE, 60
LATE_FAILURE = 2  # Seconds for the others to fail too, which keeps the group.


@dataclass
class RankState:
    ending: str = ""  # How it has stopped: it `answers`, `fails`, `shares` a value, or is `dead`.
    told: Any = None
    ended_at: float = 0
    still: float = 0  # For how many seconds,
    asleep: float = 0  # and of those without its core.
    line: str = ""

    def hear(self, kind: str, *told: Any) -> None:
        if kind == "still":
            self.still, self.line = self.still + PULSE, told[1]
            self.asleep = (self.asleep + PULSE) * told[0]
        elif kind in ("moves", "enters"):
            self.still = self.asleep = 0
        else:
            self.ending, self.told, self.ended_at = kind, told[0], time.monotonic()


@dataclass
class RankGroup:
    links: list[Connection]
    end_processes: Callable[[], dict[int, int]]  # Gives their exit codes.
    outbox: Outbox = field(default_factory=Outbox)
    is_alive: bool = True
    collectives: int = 0  # How many calls its ranks have entered.

    def end(self) -> dict[int, int]:
        was_alive, self.is_alive = self.is_alive, False
        codes = self.end_processes() if was_alive else {}
        for link in self.links:
            link.close()
        return codes

    def listen(self, states: list[RankState], ledger: Ledger) -> None:
        """To all that has been said: a rank that dies has done so before its neighbours notice."""
        patience = PULSE
        while ready := wait(
            [k for k, one in zip(self.links, states, strict=True) if one.ending != "dead"], patience
        ):
            for rank in (self.links.index(link) for link in ready):  # type: ignore[arg-type]
                try:
                    kind, *told = hear(self.links[rank])
                except (EOFError, OSError):
                    kind, told = "dead", [None]
                if kind == "enters":
                    ledger.enter(rank, told[0])
                    self.collectives += 1
                states[rank].hear(kind, *told)
            patience = 0

    @staticmethod
    def deadlock(states: list[RankState], ledger: Ledger) -> str:
        waiting = ledger.waiting()

        def is_stuck(rank: int, one: RankState) -> bool:
            is_alone = one.asleep >= STILL_ASLEEP or one.still >= STILL_SPINNING
            return bool(one.ending or (rank in waiting and is_alone) or one.asleep >= LONGEST_WAIT)

        def doing(rank: int, one: RankState) -> str:
            if rank in waiting:
                return f"waits in {waiting[rank]}"
            return "has finished the call" if one.ending else f"stands still at {one.line or '?'}"

        endings = {one.ending for one in states}
        if endings == {"shares"} or (endings == {"answers"} and not waiting):
            return ""
        if not all(is_stuck(*pair) for pair in enumerate(states)):
            return ""
        lines = by_ranks({rank: doing(rank, one) for rank, one in enumerate(states)})
        return "\n".join(["the ranks would wait for ever", *lines])

    def failure(self, states: list[RankState], ledger: Ledger) -> BaseException | None:
        """The cause, and not what it does to the others."""
        if ledger.clash:
            return Refusal(ledger.clash)
        if dead := [rank for rank, one in enumerate(states) if one.ending == "dead"]:
            codes = self.end()
            return Crash(f"on rank {dead[0]}, {describe_exit(codes.get(dead[0], 1))}")
        stuck = self.deadlock(states, ledger)
        if not (failed := [one for one in states if one.ending == "fails"]):
            return Refusal(stuck) if stuck else None
        first = min(failed, key=lambda one: one.ended_at)
        is_open = any(not one.ending and k not in ledger.waiting() for k, one in enumerate(states))
        if is_open and time.monotonic() < first.ended_at + LATE_FAILURE:
            return None
        alike = [k for k, one in enumerate(states) if repr(one.told) == repr(first.told)]
        where = f"on {named_ranks(alike)}, " if len(alike) < len(states) else ""
        return type(first.told)(f"{where}{first.told}")  # type: ignore[no-any-return]

    def tell_all(self, *message: object) -> None:
        for link in self.links:
            with contextlib.suppress(OSError):  # It is then heard to be dead.
                tell(link, *message)

    def ask(self, order: RankErrand, on_progress: Callable[[], object]) -> list[Any]:
        ledger, states = Ledger(), [RankState() for _ in self.links]
        try:
            self.tell_all(order)
            while True:
                self.listen(states, ledger)
                if error := self.failure(states, ledger):
                    raise error
                if all(one.ending == "answers" for one in states):
                    return [unpacked_answer(one.told) for one in states]
                if all(one.ending == "shares" for one in states):
                    on_progress()
                    self.tell_all(*(one.told for one in states))
                    states = [RankState() for _ in self.links]
        except BaseException:
            if ledger.clash or ledger.waiting() or any(one.ending != "fails" for one in states):
                self.end()
            raise

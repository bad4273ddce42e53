"""A live process in one environment, as seen by the process that leads."""

import contextlib
import math
import os
import pickle
import signal
import socket
import statistics
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..checks.equivalence.observation import Observation
from ..checks.timing.stalls import numbers_in
from ..core.errors import Crash
from ..core.lineup import Lineup
from ..core.side import Answer, Remake, Side
from ..remote.exits import describe_exit
from ..remote.messages import Outbox, unpacked_answer
from .fork_server import Starter
from .matching import received
from .service import Request, Unit

# The share of the machine's memory that one side's idle processes may hold.
IDLE_MEMORY = 0.125
DEATHS = EOFError, OSError, pickle.UnpicklingError


def memory_limit() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limits += numbers_in(f"/sys/fs/cgroup/{name}", r"(\d+)")
    return min(limits)


class Link:
    """One process. It loads while the caller goes on."""

    def __init__(self, starter: Starter) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process, self.channel = starter.start(theirs), ours.makefile("rwb")
        self.unit: Unit | None = None  # That it knows.
        self.idle_bytes = 0

    def ask(self, request: Request) -> tuple[object, Exception | None]:
        os.kill(self.process.pid, signal.SIGCONT)
        pickle.dump(request, self.channel, protocol=4)
        self.channel.flush()
        found: tuple[object, Exception | None] = pickle.load(self.channel)
        # Frozen until its next turn, or its spinning threads would slow the other side.
        os.kill(self.process.pid, signal.SIGSTOP)
        return found

    def rest(self) -> int:
        """It lets go of its case. Gives the bytes that it still holds, or 0 if that is unknown."""
        with contextlib.suppress(*DEATHS):
            self.unit = None
            self.ask(Request(None, "", "", False, b"", set()))
            sizes = numbers_in(f"/proc/{self.process.pid}/smaps_rollup", r"Pss:\s+(\d+)")
            self.idle_bytes = 1024 * sum(sizes)
            return self.idle_bytes
        return 0

    def dismiss(self) -> None:
        """It ends while the caller goes on."""
        with contextlib.suppress(OSError):
            os.kill(self.process.pid, signal.SIGCONT)
        with contextlib.suppress(OSError):
            self.channel.close()

    def stop(self) -> int:
        """Gives its exit code."""
        self.dismiss()
        try:
            return self.process.wait(5)
        except subprocess.TimeoutExpired:
            os.kill(self.process.pid, signal.SIGKILL)
            return self.process.wait()
        except OSError:  # It was never forked.
            return 1


class Peer:
    """One environment. Each restart of a timing has a process, which later cases use again."""

    def __init__(self, starter: Starter) -> None:
        self.starter, self.outbox = starter, Outbox()
        self.links: dict[int | None, Link] = {}  # By restart, and None for all other checks.
        self.restart: int | None = None
        self.turns = 0  # How often the process has changed.
        self.is_timed = self.keeps_idle = False
        self.unit: Unit  # That requests are about.

    def start(self) -> Link:
        if self.restart not in self.links:
            self.links[self.restart], self.turns = Link(self.starter), self.turns + 1
        return self.links[self.restart]

    @property
    def room(self) -> float:
        """For how many idle processes, by those so far."""
        sizes = [link.idle_bytes for link in self.links.values() if link.idle_bytes]
        return IDLE_MEMORY * memory_limit() / statistics.fmean(sizes) if sizes else math.inf

    def leave(self) -> Link | None:
        """Gives the present process if it is not kept. One with a device would hold its memory."""
        if not (link := self.links.get(self.restart)):
            return None
        self.turns += 1
        if self.keeps_idle and link.unit and link.unit.device == "cpu" and link.rest():
            if len(self.links) <= self.room:
                return None
        link.dismiss()
        return self.links.pop(self.restart)

    def stop(self) -> None:
        for link in self.links.values():
            link.dismiss()
        while self.links:
            self.links.popitem()[1].stop()

    def ask(self, errand: Callable[..., Any], lineup: Lineup, variant: str, *args: object) -> Any:
        link, trial = self.start(), lineup.session.supervisor.trial
        unit, link.unit = None if link.unit is self.unit else self.unit, self.unit
        packed = self.outbox.pack((errand, lineup, args))
        try:
            answer, failure = link.ask(Request(unit, variant, trial, self.is_timed, *packed))
        except DEATHS:
            raise Crash(describe_exit(self.links.pop(self.restart).stop())) from None
        if failure:
            raise failure
        return unpacked_answer(answer)


def turn_all_to(peers: Iterable[Peer], restart: int | None) -> None:
    moving = [peer for peer in peers if peer.restart != restart]
    for link in [peer.leave() for peer in moving]:
        if link:
            link.stop()
    for peer in moving:
        peer.restart = restart
        peer.start()


@dataclass(kw_only=True)
class PeerSide(Side):
    """One variant in a peer."""

    peer: Peer
    title: str
    stand_in: str
    has_our_code: bool
    void: tuple[str, ...]
    is_here = False

    def visit(self, errand: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        lineup.session.supervisor.enter(self.stand_in)
        found = self.peer.ask(errand, lineup, self.stand_in, *args)
        if isinstance(found, Observation):
            return received(found, self.peer.unit.names, lineup.prepared(name))
        return found

    def hold(self, make: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        return Remake(make, lineup, self.stand_in, *args)

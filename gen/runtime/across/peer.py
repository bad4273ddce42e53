"""A live process in one environment, as seen by the process that leads."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..checks.equivalence.observation import Observation
from ..core.errors import Crash
from ..core.lineup import Lineup
from ..core.side import Answer, Remake, Side
from .exits import describe_exit
from .fork_server import Process, Starter
from .matching import received
from .messages import Outbox, unpacked_answer
from .service import Request, Unit


class Peer:
    def __init__(self, starter: Starter) -> None:
        self.starter, self.outbox = starter, Outbox()
        self.process: Process | None = None
        self.starts = 0
        self.restart = 0  # Which of one timing's restarts it is.
        self.is_timed = False
        self.unit: Unit  # That requests are about.
        self.told: Unit | None = None  # That its process knows.

    def start(self) -> Process:
        """It loads while the caller goes on."""
        if self.process is None:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self.process = self.starter.start(self.restart, theirs)
                self.channel = ours.makefile("rwb")
            self.starts, self.told = self.starts + 1, None
        return self.process

    def dismiss(self) -> None:
        """It ends while the caller goes on."""
        if self.process:
            with contextlib.suppress(OSError):
                os.kill(self.process.pid, signal.SIGCONT)
            with contextlib.suppress(OSError):
                self.channel.close()

    def stop(self) -> int:
        """Gives its exit code."""
        self.dismiss()
        process, self.process = self.process, None
        if process is None:
            return 0
        try:
            return process.wait(5)
        except subprocess.TimeoutExpired:
            os.kill(process.pid, signal.SIGKILL)
            return process.wait()
        except OSError:  # It was never forked.
            return 1

    def ask(self, errand: Callable[..., Any], lineup: Lineup, variant: str, *args: object) -> Any:
        process, trial = self.start(), lineup.session.supervisor.trial
        unit, self.told = None if self.told is self.unit else self.unit, self.unit
        packed = self.outbox.pack((errand, lineup, args))
        try:
            os.kill(process.pid, signal.SIGCONT)
            pickle.dump(Request(unit, variant, trial, self.is_timed, *packed), self.channel, 4)
            self.channel.flush()
            answer, failure = pickle.load(self.channel)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Crash(describe_exit(self.stop())) from None
        # Frozen until its next turn, or its spinning threads would slow the other side.
        os.kill(process.pid, signal.SIGSTOP)
        if failure:
            raise failure
        return unpacked_answer(answer)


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

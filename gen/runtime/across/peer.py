"""A live process in one environment, as seen by the process that leads."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
from typing import Any

from ..core.errors import Refusal, Skip
from ..core.results import Status
from ..core.scope import Scope
from .exits import describe_exit
from .fork_server import Process, Starter

Unit = tuple[int, Scope, str]  # A case's number, values and device.


class Peer:
    def __init__(self, starter: Starter) -> None:
        self.starter = starter
        self.process: Process | None = None
        self.starts = 0
        self.restart = 0  # Which of one timing's restarts it is.
        self.unit: Unit | None = None  # The case and device that requests are about.

    def start(self) -> Process:
        """It loads while the caller goes on."""
        if self.process is None:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self.process = self.starter.start(self.restart, theirs)
                self.channel = ours.makefile("rwb")
            self.starts += 1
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

    def ask(self, request: str, *args: object) -> Any:
        process = self.start()
        try:
            os.kill(process.pid, signal.SIGCONT)
            pickle.dump((request, self.unit, args), self.channel, protocol=4)
            self.channel.flush()
            status, answer = pickle.load(self.channel)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Refusal(describe_exit(self.stop())) from None
        # Frozen until its next turn, or its spinning threads would slow the other side.
        os.kill(process.pid, signal.SIGSTOP)
        if status != Status.PASS:
            raise (Skip if status == Status.SKIPPED else Refusal)(answer)
        return answer

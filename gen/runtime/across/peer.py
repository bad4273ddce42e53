"""A live process in one environment, as seen by the process that leads."""

import contextlib
import json
import os
import pickle
import signal
import socket
import subprocess
from collections.abc import Mapping
from typing import Any

from ..core.errors import Refusal, Skip
from ..core.results import Status
from ..core.scope import Scope
from .exits import describe_exit

Unit = tuple[int, Scope, str]  # A case's number, values and device.


class Peer:
    def __init__(
        self, command: list[str], variables: dict[str, str], order: Mapping[str, Any]
    ) -> None:
        """It gets the order, and the channel's number as `pipe`, on its standard input."""
        self.command, self.variables, self.order = command, variables, order
        self.process: subprocess.Popen[bytes] | None = None
        self.starts = 0
        self.unit: Unit | None = None  # The case and device that requests are about.

    def start(self) -> subprocess.Popen[bytes]:
        """It loads while the caller goes on."""
        if self.process is None:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self.process = subprocess.Popen(
                    self.command,
                    stdin=subprocess.PIPE,
                    env=self.variables,
                    pass_fds=[theirs.fileno(), self.order["activity"]],
                )
                self.channel = ours.makefile("rwb")
                assert self.process.stdin
                with self.process.stdin as pipe:
                    order = {**self.order, "pipe": theirs.fileno()}
                    pipe.write(json.dumps(order).encode())
            self.starts += 1
        return self.process

    def dismiss(self) -> None:
        """It ends while the caller goes on."""
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            with contextlib.suppress(OSError):
                self.channel.close()

    def stop(self) -> int:
        """Gives its exit code."""
        self.dismiss()
        process, self.process = self.process, None
        if process is None:
            return 0
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        return process.wait()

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

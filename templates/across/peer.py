"""A live process in one environment, as seen by the process that leads."""

import contextlib
import json
import os
import pickle
import signal
import socket
import subprocess
from typing import Any

from ..core.scope import Refusal, Skip, Table
from .exits import describe_exit


class Peer:
    def __init__(self, order: Table) -> None:
        self.order = order
        self.process: subprocess.Popen[bytes] | None = None
        self.starts = 0
        self.unit: Any = None  # The case and device that requests are about.

    def start(self) -> subprocess.Popen[bytes]:
        """It loads while the caller goes on."""
        if self.process is None:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self.process = subprocess.Popen(
                    self.order["command"],
                    stdin=subprocess.PIPE,
                    env=self.order["variables"],
                    pass_fds=[theirs.fileno()],
                )
                self.channel = ours.makefile("rwb")
                assert self.process.stdin
                with self.process.stdin as pipe:
                    order = self.order | {"pipe": theirs.fileno()}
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

    def ask(self, request: str, *args: Any) -> Any:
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
        if status != "pass":
            raise (Skip if status == "skipped" else Refusal)(answer)
        return answer

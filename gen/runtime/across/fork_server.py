"""Starting peers as forks of a process that has loaded torch, and nothing of the spec's."""

import contextlib
import functools
import gc
import json
import os
import select
import signal
import socket
import subprocess
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..checks.timing.forks import stir_heap

Message = Mapping[str, Any]


class Process(Protocol):
    @property
    def pid(self) -> int: ...
    def wait(self, timeout: float | None = None) -> int: ...


def spawn(order: Message, channel: socket.socket) -> Process:
    """It gets the order, and the channel's number as `pipe`, on its standard input."""
    process = subprocess.Popen(
        order["command"],
        stdin=subprocess.PIPE,
        env=order["variables"],
        pass_fds=[channel.fileno(), order["activity"]],
    )
    assert process.stdin
    with process.stdin as pipe:
        pipe.write(json.dumps({**order, "pipe": channel.fileno()}).encode())
    return process


def watch(link: socket.socket, channel: int, order_file: int) -> dict[str, Any]:
    """Returns in a fork. Its parent stays here, as only a parent learns an exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.close(channel)
        with contextlib.suppress(OSError):
            link.send(b"%d" % pid)
            link.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    link.close()
    os.set_inheritable(channel, False)
    stir_heap()
    with open(order_file, "rb") as file:
        return {**json.load(file), "pipe": channel}


def serve_forks(requests: socket.socket) -> dict[str, Any]:
    """Returns in each fork, with its order."""
    # Forks need not take torch's operators apart as they end, which is slower than all else.
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while files := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            requests.close()
            return watch(socket.socket(fileno=files[0]), *files[1:])
        for file in files:
            os.close(file)
    os._exit(0)


@dataclass
class Fork:
    link: socket.socket  # Tells its pid, and then its exit code.

    @functools.cached_property
    def pid(self) -> int:
        if not (told := self.link.recv(32)):
            raise ProcessLookupError("its server has ended")
        return int(told)

    def wait(self, timeout: float | None = None) -> int:
        pid = self.pid
        if not select.select([self.link], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired(str(pid), timeout or 0)
        with self.link:
            return int(self.link.recv(32) or -signal.SIGKILL)


@dataclass
class ForkServer:
    requests: socket.socket

    def fork(self, order: Message, channel: socket.socket) -> Process:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.memfd_create("order"), "w+b") as file:
            file.write(json.dumps(order).encode())
            file.seek(0)
            files = [theirs.fileno(), channel.fileno(), file.fileno()]
            socket.send_fds(self.requests, [b"+"], files)
        return Fork(ours)


@dataclass
class Starter:
    """Of the peers of one environment.

    Where a process's libraries lie gives it a bias that its forks share. So either all
    environments have one server, in which it cancels, or each process loads torch anew.
    """

    order: Message
    server: ForkServer | None = None

    def start(self, channel: socket.socket) -> Process:
        if self.server:
            with contextlib.suppress(OSError):  # It may have been killed for its memory.
                return self.server.fork(self.order, channel)
        return spawn(self.order, channel)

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
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..checks.timing.forks import stir_heap
from ..checks.timing.stalls import numbers_in

# The share of the machine's memory that idle servers may hold.
IDLE_MEMORY = 0.25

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
    process: Process | None = None

    @classmethod
    def spawned(cls, order: Message) -> "ForkServer":
        ours, theirs = socket.socketpair()
        with theirs:
            return cls(ours, spawn({**order, "is_fork_server": True}, theirs))

    def fork(self, order: Message, channel: socket.socket) -> Process:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.memfd_create("order"), "w+b") as file:
            file.write(json.dumps(order).encode())
            file.seek(0)
            files = [theirs.fileno(), channel.fileno(), file.fileno()]
            socket.send_fds(self.requests, [b"+"], files)
        return Fork(ours)


def room_for_servers() -> int:
    """How many there may be, from what this process holds before it loads the spec."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limits += numbers_in(f"/sys/fs/cgroup/{name}", r"(\d+)")
    each = 1024 * sum(numbers_in("/proc/self/status", r"RssAnon:\s+(\d+)"))
    return int(IDLE_MEMORY * min(limits) / each) if each else 0


@dataclass
class Starter:
    """Of the peers of one environment.

    Where a process's libraries lie gives it a bias that its forks share. So either all
    environments have one server, in which it cancels, or each restart has its own.
    """

    order: Message
    common: ForkServer | None = None
    room: int = 0  # How many restarts get a server, which later cases then use again.
    servers: dict[int, ForkServer] = field(default_factory=dict)

    def start(self, restart: int, channel: socket.socket) -> Process:
        if not self.common and restart < self.room and restart not in self.servers:
            self.servers[restart] = ForkServer.spawned(self.order)
        if server := self.common or self.servers.get(restart):
            with contextlib.suppress(OSError):  # It may have been killed for its memory.
                return server.fork(self.order, channel)
        return spawn(self.order, channel)

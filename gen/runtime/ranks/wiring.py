"""How the leading process and the ranks find each other. The work itself uses torch.distributed."""

import ipaddress
import os
import pickle
import socket
from importlib import import_module
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

LOOPBACK = "127.0.0.1"
LONGEST_WAIT = 300  # Seconds, for a rank that stands still or never comes.


class Meeting(NamedTuple):
    """Where the leading process listens. The first rank is on that host too."""

    host: str
    port: int
    key: str  # All that is sent is pickled, so a stranger must not get in.


def is_loopback(host: str) -> bool:
    return host == "localhost" or (host[0].isdigit() and ipaddress.ip_address(host).is_loopback)


def listener_for(host: str) -> socket.socket:
    """On loopback alone, unless there are other nodes."""
    found = socket.create_server((LOOPBACK if is_loopback(host) else "", 0), backlog=128)
    found.settimeout(LONGEST_WAIT)
    return found


def as_link(link: socket.socket) -> Connection:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.setblocking(True)
    return Connection(link.detach())


def accept_link(listener: socket.socket, meeting: Meeting) -> Connection:
    deliver_challenge(link := as_link(listener.accept()[0]), meeting.key.encode())
    return link


def link_to(meeting: Meeting) -> Connection:
    answer_challenge(link := as_link(socket.create_connection(meeting[:2])), meeting.key.encode())
    return link


def tell(link: Connection, *message: object) -> None:
    """Not by `send`, which would put tensors into shared memory."""
    link.send_bytes(pickle.dumps(message, protocol=4))


def hear(link: Connection) -> Any:
    return pickle.loads(link.recv_bytes())


def tcp_store(*args: object) -> Any:
    return import_module("torch.distributed").TCPStore(*args)


def launcher_place() -> tuple[int, int] | None:
    """This process's rank and their count, if torchrun or its like has started it."""
    if os.environ.keys() >= {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None

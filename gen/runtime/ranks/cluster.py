"""Where a run's ranks come from: this machine, torchrun's processes, or a Slurm job's tasks."""

import contextlib
import datetime
import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

from ..core.errors import Crash, Refusal, Skip
from ..core.session import Session
from .group import RankGroup
from .keeper import end_process, fork_bound, keep_ranks
from .wiring import (
    LONGEST_WAIT,
    LOOPBACK,
    Meeting,
    accept_link,
    hear,
    launcher_place,
    listener_for,
    tcp_store,
    tell,
)

SLURM_TASKS = "SPECGEN_SLURM_TASKS"  # Set in a job that has several.
MEETING = "SPECGEN_MEETING"  # Set in those tasks.


def launcher_store(rank: int) -> Any:
    """torchrun's agent holds it, or else the first rank does."""
    is_ours = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    patience = datetime.timedelta(seconds=LONGEST_WAIT)
    return tcp_store(*address, None, is_ours, patience, False)


def meeting_key() -> str:
    return f"specgen {os.environ.get('TORCHELASTIC_RESTART_COUNT')}"


def follow(session: Session, told: str | bytes, rank: int, local: str) -> None:
    """A launched process that does not lead only keeps its rank."""
    code = 1
    with contextlib.suppress(EOFError, ConnectionError):
        code = keep_ranks(session, Meeting(*json.loads(told)), rank, int(os.environ.get(local, 0)))
    sys.exit(code)


class RankCluster:
    def __init__(self, session: Session, most: int) -> None:
        """Before any work has run, which no fork may inherit."""
        place, tasks = launcher_place(), int(os.environ.get(SLURM_TASKS, 0))
        self.keepers: list[Connection] = []
        self.groups: dict[tuple[int, str], RankGroup] = {}
        self.numbers, self.pid = itertools.count(), 0
        self.tasks: subprocess.Popen[bytes] | None = None
        if (world := place[1] if place else tasks) and world != most:
            raise Refusal(f"the spec needs {most} ranks, and the launcher gives {world}")
        if MEETING in os.environ:
            follow(session, os.environ[MEETING], int(os.environ["SLURM_PROCID"]), "SLURM_LOCALID")
        if place and place[0]:
            follow(session, launcher_store(place[0]).get(meeting_key()), place[0], "LOCAL_RANK")
        has_nodes = tasks and os.environ.get("SLURM_JOB_NUM_NODES") != "1"
        host = os.environ["MASTER_ADDR"] if place else socket.gethostname() if has_nodes else ""
        self.listener, self.expected = listener_for(host := host or LOOPBACK), world or 1
        self.meeting = Meeting(host, self.listener.getsockname()[1], secrets.token_hex())
        self.is_launched = bool(world)
        if tasks:
            self.start_tasks(session, tasks)
            return

        def keep() -> None:
            self.listener.close()
            keep_ranks(session, self.meeting, 0 if place else None)

        self.pid = fork_bound(keep)
        if place:
            self.store = launcher_store(0)
            self.store.set(meeting_key(), json.dumps(self.meeting))

    def start_tasks(self, session: Session, count: int) -> None:
        command, told = session.supervisor.command_again(f"--alone={json.dumps(['ranks'])}")
        self.tasks = subprocess.Popen(
            ["srun", "--overlap", "--quiet", f"--ntasks={count}", *command],
            stdin=subprocess.PIPE,
            env=os.environ | {MEETING: json.dumps(self.meeting)},
        )
        assert self.tasks.stdin
        with self.tasks.stdin as pipe:
            pipe.write(told.encode())

    def meet_keepers(self) -> list[Connection]:
        while len(self.keepers) < self.expected:
            self.keepers.append(accept_link(self.listener, self.meeting))
        return self.keepers

    def new_group(self, count: int, device: str) -> RankGroup:
        number, links, port = next(self.numbers), dict[int, Connection](), 0

        def end_processes() -> dict[int, int]:
            codes: dict[int, int] = {}
            for keeper in self.keepers:
                with contextlib.suppress(EOFError, OSError):
                    tell(keeper, "end", number)
                    codes |= hear(keeper)[0]
            return codes

        for keeper in self.meet_keepers():
            tell(keeper, "start", number, count, device)
        while len(links) < count:
            rank, own = hear(link := accept_link(self.listener, self.meeting))
            links[rank], port = link, own or port
        group = RankGroup([links[rank] for rank in range(count)], end_processes)
        group.tell_all(port)
        return group

    def group(self, count: int, device: str) -> RankGroup:
        """Variants and cases share one, until a failure leaves it in an unknown state."""
        if device not in ("cpu", "cuda"):
            raise Skip(f"ranks run on cpu or cuda, and not on {device}")
        if not ((count, device) in self.groups and self.groups[count, device].is_alive):
            try:
                self.groups[count, device] = self.new_group(count, device)
            except (EOFError, OSError) as error:
                raise Crash(f"a process that starts the ranks is gone: {error!r}") from None
        return self.groups[count, device]

    def stop(self, code: int) -> None:
        with contextlib.suppress(EOFError, OSError):
            for group in self.groups.values():
                group.end()
            for keeper in self.meet_keepers() if self.is_launched and code != 130 else ():
                tell(keeper, "exit", 0 if self.tasks else code)
        self.listener.close()
        for keeper in self.keepers:
            keeper.close()
        if self.pid:
            end_process(self.pid)
        if self.tasks:
            self.tasks.wait()

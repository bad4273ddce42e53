"""One rank's process: it joins its group, and runs the errands of the one that leads."""

import datetime
import logging
import os
import sys
import threading
import time
import traceback
import types
import warnings
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch import distributed

from ..checks.equivalence.observation import Observation
from ..core.case import Case
from ..core.errors import FAILURES, Refusal, as_told, is_users, source_of
from ..core.session import Session
from ..remote.messages import Unpacker, forget_all_but, packed_answer, unpacked_answer
from ..script.main import forget_case, tidy_output
from .collectives import COLLECTIVE_LISTENERS, UNWAITED, watch_collectives
from .gathering import view_of_rank
from .wiring import LONGEST_WAIT, Meeting, hear, is_loopback, link_to, listener_for, tcp_store, tell

PULSE = 0.5  # Seconds between two looks at whether the work stands still.


class RankErrand(NamedTuple):
    variant: str
    packed: bytes
    kept: set[int]
    sharing: object  # The supervisor's.


def users_line_above(frame: types.FrameType) -> str:
    own = (step for step in traceback.walk_stack(frame) if is_users(*step))
    return next((source_of(one.f_code.co_filename, number) for one, number in own), "")


@dataclass
class Member:
    session: Session
    link: Connection
    case: Case | None = None
    case_key: object = None
    sharing: object = None
    made: dict[int, object] = field(default_factory=dict)
    is_working: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, *message: object) -> None:
        with self.lock:
            tell(self.link, *message)

    def among(self, value: object) -> list[Any]:
        """Through the leader, which then knows that this rank has come to the call's end."""
        self.send("shares", packed_answer(value))
        return list(map(unpacked_answer, hear(self.link)))

    def report_stillness(self) -> None:
        """gloo waits asleep. NCCL spins, so that only the place in the code stands still."""
        main = threading.main_thread().ident or 0
        clock, before = time.pthread_getcpuclockid(main), None
        while True:
            time.sleep(PULSE)
            frame = sys._current_frames()[main]
            now = (id(frame), frame.f_lasti), time.clock_gettime(clock)
            if self.is_working and before and now[0] == before[0]:
                self.send("still", now == before, users_line_above(frame))
            elif self.is_working:
                self.send("moves")
            before, frame = now, None  # type: ignore[assignment]

    def case_for(self, *unit: Any) -> Case:
        if not self.case or self.case_key != repr((unit, self.sharing)):
            self.made.clear()
            if self.case:
                forget_case(self.case)
            self.case, self.case_key = Case(self.session, *unit), repr((unit, self.sharing))
        return self.case

    def answer(self, order: RankErrand) -> object:
        self.sharing = order.sharing
        self.session.supervisor.share_as(order.sharing)
        forget_all_but(self.made, order.kept)
        unpacker = Unpacker(order.packed, self.session, self.case_for, order.variant, self.made)
        errand, lineup, args = unpacker.load()
        UNWAITED.clear()
        found = errand(lineup, order.variant, *args)
        if isinstance(found, Observation):
            if UNWAITED:
                raise Refusal(f"nothing waits for the asynchronous {UNWAITED[0]}")
            found = view_of_rank(found, lineup, order.variant)
        return packed_answer(found)

    def serve(self) -> None:
        COLLECTIVE_LISTENERS.append(lambda call: self.send("enters", call))
        threading.Thread(target=self.report_stillness, daemon=True).start()
        while True:
            (order,), self.is_working = hear(self.link), True
            try:
                ending = "answers", self.answer(order)
            except FAILURES as error:
                ending = "fails", as_told(error)
            sys.stdout.flush()
            self.is_working = False
            self.send(*ending)


def join_group(link: Connection, host: str, rank: int, count: int, device: str) -> None:
    """The first rank holds the store, on a port that the leader passes on."""
    listener = listener_for(host) if rank == 0 else None
    tell(link, rank, listener and listener.getsockname()[1])
    patience = datetime.timedelta(seconds=2 * LONGEST_WAIT)  # The leader gives up first.
    own = listener.detach() if listener else None
    store = tcp_store(host, hear(link)[0], count, rank == 0, patience, True, False, own)
    backend = "gloo" if device == "cpu" else f"cpu:gloo,{device}:nccl"
    distributed.init_process_group(backend, None, patience, count, rank, store)


def serve_as_rank(
    session: Session, meeting: Meeting, rank: int, count: int, local: int, device: str
) -> None:
    link = link_to(meeting)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(local), WORLD_SIZE=str(count))
    if is_loopback(meeting.host):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // count))
    session.flags.out = os.path.join(session.flags.out, f"rank{rank}")
    member = Member(session, link)
    join_group(link, meeting.host, rank, count, device)
    watch_collectives()
    for variant in session.scenario.variants.values():
        variant.side.join(member, local, device)
    # It would speak of our own gathering.
    logging.getLogger("torch.distributed.tensor._redistribute").setLevel(logging.ERROR)
    with tidy_output():
        if rank:  # The first has the same warnings.
            warnings.simplefilter("ignore")
        member.serve()

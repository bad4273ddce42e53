"""A peer's own process: it runs the errands of the one that leads."""

import contextlib
import gc
import pickle
import socket
from typing import NamedTuple

from ..checks.equivalence.observation import Observation
from ..checks.timing.stalls import trim_heap
from ..core.case import Case, own_case
from ..core.errors import FAILURES, as_told
from ..core.lineup import Lineup
from ..core.scope import Scope
from ..core.session import Session
from ..core.side import stays_in_peer
from ..remote.messages import Unpacker, forget_all_but, packed_answer
from ..script.main import forget_case, load_and_describe
from .matching import lightened
from .origins import loaded_files
from .sources import local_sources
from .store import Store


class Unit(NamedTuple):
    """A case on a device, and the leader's names for the weights that have others here."""

    number: int
    values: Scope
    device: str
    names: dict[str, str]


class Request(NamedTuple):
    unit: Unit | None  # If it is another than the last one's.
    variant: str
    trial: str
    is_timed: bool
    errand: bytes  # With none, it lets go of its case.
    kept: set[int]


def describe_code(session: Session) -> Scope:
    unloaded = [name for name, (_, failure) in session.loaded.known.items() if failure]
    return {"sources": local_sources(), "unloaded": unloaded}


@stays_in_peer
def environment_on(lineup: Lineup, name: str) -> Scope:
    found = load_and_describe(lineup.session) | describe_code(lineup.session)
    gc.freeze()
    return found


@stays_in_peer
def files_on(lineup: Lineup, name: str) -> dict[str, str]:
    return loaded_files()


class Service:
    def __init__(self, session: Session, store: Store) -> None:
        self.session, session.surroundings.are_paired = session, False
        self.store, self.made = store, dict[int, object]()
        self.case: Case | None = None

    def turn_to(self, unit: Unit | None) -> None:
        self.made.clear()
        self.store.begin_case(unit.names if unit else {})
        if self.case:
            forget_case(self.case)
        self.case = own_case(self.session, *unit[:3]) if unit else None

    def answer(self, request: Request) -> object:
        if request.unit or not request.errand:
            self.turn_to(request.unit)
        if not (case := self.case):
            trim_heap()
            return None
        forget_all_but(self.made, request.kept)
        # Timed steps may draw batches without end.
        self.session.supervisor.trial, self.store.takes_more = request.trial, not request.is_timed
        errand, lineup, args = Unpacker(
            request.errand, self.session, lambda *_: case, request.variant, self.made
        ).load()
        if hasattr(errand, "stays"):
            found = errand(lineup, request.variant, *args)
        else:
            found = lineup.visit(request.variant, errand, *args)
        if isinstance(found, Observation):
            found = lightened(found, lineup.prepared(request.variant))
        return packed_answer(found)


def serve(session: Session, store: Store, pipe: int) -> None:
    service = Service(session, store)
    gc.freeze()
    channel = socket.socket(fileno=pipe).makefile("rwb")
    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(channel)
            try:
                answer, failure = service.answer(request), None
            except FAILURES as error:
                answer, failure = None, as_told(error)
            pickle.dump((answer, failure), channel, protocol=4)
            channel.flush()

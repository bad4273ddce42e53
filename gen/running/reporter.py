"""Inside a worker: running one scenario, and telling the parent what it does."""

import atexit
import contextlib
import json
import linecache
import mmap
import os
import socket
import sys
import time
import traceback
import types
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, cast

from ..capturing.watching import Capture
from ..runtime.across.checkout import Checkout, guard_tree
from ..runtime.across.fork_server import (
    ForkServer,
    Starter,
    serve_forks,
)
from ..runtime.across.leader import Leader, checks_across
from ..runtime.across.live_leader import LiveLeader
from ..runtime.across.peer import Peer
from ..runtime.across.recording_leader import RecordingLeader
from ..runtime.across.service import describe_code, serve
from ..runtime.across.shelf import Shelf
from ..runtime.across.store import Store
from ..runtime.across.terms import Terms
from ..runtime.checks.per_variant import VariantCheck
from ..runtime.checks.timing.check import Timing
from ..runtime.checks.timing.forks import CAN_FORK
from ..runtime.core.case import Case
from ..runtime.core.errors import Crash, Refusal
from ..runtime.core.lineup import Check, Lineup
from ..runtime.core.results import Record, Result, Role, Status
from ..runtime.core.scenario import Scenario
from ..runtime.core.scope import Scope
from ..runtime.core.session import Session
from ..runtime.core.supervisor import Drawn, Supervisor
from ..runtime.live.scenario_text import ScenarioText
from ..runtime.script.arguments import check_overrides, read_flags
from ..runtime.script.main import Run, load_and_describe, main, run_cases, tidy_output
from .facts import gather_facts
from .operator_facts import gather_operator_facts
from .orders import ACTIVITY, Event, Order, trial_key, unit_key
from .property_facts import gather_property_facts
from .region_facts import gather_region


class Heartbeat(Supervisor):
    """Tells which variant runs, and keeps out those that killed an earlier worker."""

    def __init__(self, order: Order) -> None:
        super().__init__()
        self.order = order
        self.activity = mmap.mmap(order["activity"], ACTIVITY.size)
        self.variants: list[str] = []
        self.unit: str | None = None
        self.is_fork = False
        self.checks: list[str] = []  # Those of the unit that have begun.
        self.store = store_for(order)
        self.folder = order["store"] if order.get("peers") else None

    def beat(self, variant: str | None) -> None:
        """In shared memory, which costs no system call and outlives a crash."""
        index = -1 if variant is None else self.variants.index(variant)
        trial = trial_key(self.trial).encode()
        self.activity[:] = ACTIVITY.pack(time.monotonic_ns(), index, self.order["place"], trial)

    def enter(self, variant: str | None) -> None:
        for unit, check, culprit, reason in self.order.get("barred", ()):
            is_now = unit is None or (
                unit == self.unit and check in (*self.checks, trial_key(self.trial))
            )
            if is_now and culprit in (variant, None):
                raise Crash(reason)
        self.beat(variant)

    def lose(self, variant: str, device: str, error: str) -> None:
        """The next worker has the device anew, and tells this as the variant's error."""
        if self.order["is_peer"] or self.order["peers"] or self.is_fork:
            return super().lose(variant, device, error)
        self.beat(variant)
        event = Event(fatal=f"{error:.1000}\nit left {device} unusable")
        os.write(self.order["pipe"], json.dumps(event).encode() + b"\n")
        os._exit(1)

    def sharing(self) -> object:
        return self.unit, self.store.names

    def share_as(self, sharing: Any) -> None:
        """It only reads, as its neighbours would write the same files."""
        (self.unit, self.store.names), self.store.takes_more = sharing, False
        self.order = self.order | Order(barred=[])
        self.is_fork = True

    def command_again(self, flag: str) -> tuple[list[str], str]:
        order = self.order | Order(args=[*self.order["args"], flag], is_peer=True)
        return self.order["command"], f"{json.dumps(order)}\n"

    @property
    def is_sharing(self) -> bool:
        """Not yet while `where` picks the cases."""
        is_leading = self.order.get("peers") or self.order.get("recording")
        return bool(self.order["is_peer"] or (is_leading and self.unit))

    def share_weights(
        self, key: object, drawn: Drawn, again: Callable[[], object] | None = None, owner: str = ""
    ) -> Drawn:
        if self.is_sharing:
            self.store.share_weights(key, drawn, again, owner)
        return drawn

    def share_inputs(self, key: object, drawn: Drawn) -> Drawn:
        if self.is_sharing and self.order["terms"]["shares_inputs"]:
            self.store.share_inputs(key, drawn)
        return drawn


def store_for(order: Order) -> Store:
    if not (recording := order.get("recording")):
        return Store(Shelf(Path(order["store"]), is_trusted=True))
    if (path := Path(recording[1])).is_dir():
        return Store(Shelf(path))
    return Store(Shelf(zipfile.Path(path)), takes_more=False)


class OneCall(VariantCheck):
    name = "rehearsal"

    def fill(self, lineup: Lineup, result: Result) -> None:
        lineup.sample_output(result.variant, lineup.case.draw())


class Reporter(Run):
    is_alone = False

    def __init__(self, session: Session, heartbeat: Heartbeat, starters: list[Starter]) -> None:
        super().__init__(session)
        self.heartbeat, self.order = heartbeat, heartbeat.order
        self.pipe = os.fdopen(self.order["pipe"], "w", encoding="utf-8")
        self.has_opened = self.saw_error = False
        self.starters = starters
        self.described: dict[str, Scope] = {}
        self.told: set[str] = set()
        self.leader: Leader | None = None

    def send(self, event: Event) -> None:
        print(json.dumps(event, default=str), file=self.pipe, flush=True)

    def describe(self, name: str, environment: Scope) -> None:
        """Adds to what was told of it."""
        self.described[name] = self.described.get(name, {}) | environment
        if "torch" in self.described[name]:
            self.send({"name": name, "environment": self.described[name]})

    def tell(self, line: str) -> None:
        if line not in self.told:
            self.told.add(line)
            print(line, flush=True)

    def describe_own(self) -> None:
        self.describe(self.order["environment"], self.environment | describe_code(self.session))

    def open(self, cases: list[Case]) -> list[Case]:
        self.environment, self.has_opened = load_and_describe(self.session), True
        cases = cases[:1] if self.order["captures"] else cases
        units = {unit_key(case.values, case.device): case for case in cases}
        self.send({"units": list(units)})
        if not self.starters:  # Or the other sides come first.
            self.describe_own()
        only = self.order["only"]
        wanted = set(units if only is None else only) - set(self.order["done"])
        cases = [case for unit, case in units.items() if unit in wanted]
        timing = self.session.scenario.find(Timing)
        for peer in self.leader.peers.values() if isinstance(self.leader, LiveLeader) else ():
            peer.keeps_idle = bool(timing and len(cases) * max(1, len(timing.phases)) > 1)
        return cases

    def results(self, lineup: Lineup, check: Check) -> Iterator[Result]:
        self.heartbeat.unit = unit = unit_key(lineup.case.values, lineup.case.device)
        self.heartbeat.checks.append(check.name)
        self.send({"unit": unit, "check": check.name})
        self.heartbeat.beat(None)
        if self.leader:
            return self.leader.results(lineup.case, check)
        # A lone variant's rival is then on the other side.
        is_met_there = check.crosses and self.order["terms"]["is_beside_others"]
        return (
            r
            for r in lineup.results(check)
            if not (is_met_there and r.reason == check.nothing_to_do)
        )

    def keep(self, lineup: Lineup, record: Record) -> None:
        self.saw_error |= record["status"] == Status.ERROR
        if self.order["wants_facts"]:
            own: dict[str, Any] = {"explain": gather_region, "invariants": gather_property_facts}
            own["registration"] = gather_operator_facts
            gather = own.get(record["check"], gather_facts)
            record["metrics"] = {**record["metrics"], "facts": gather(lineup, record)}
        self.send({"result": record})

    def run_case(self, case: Case, title: str) -> None:
        super().run_case(case, title)
        self.heartbeat.unit, self.heartbeat.checks = None, []
        self.describe_own()  # The work may have imported more.
        self.send({"finished": True})
        if self.saw_error:
            # An error can leave a device unusable, so later cases get a new process.
            sys.exit(0)

    def close(self) -> int:
        return 0


def load_scenario(order: Order) -> Scenario:
    # Tracebacks and compilers must read the text that runs, not the file of that name.
    for side in (*order.get("peers", ()), order):
        path, source = side["script"], side["source"]
        linecache.cache[path] = 0, None, [f"{line}\n" for line in source.split("\n")], path
    # As a real module, which pickle, dataclasses and TorchScript all expect to find.
    module = sys.modules["specgen_script"] = types.ModuleType("specgen_script")
    module.__file__, sys.argv = path, [path, *order["args"]]
    scenario = ScenarioText(source, order["entry"], order["needs"]).evaluate(vars(module))
    if order["is_peer"] or order["peers"]:
        return replace(scenario, name=f"{scenario.name} in {order['environment']}")
    return scenario


def leader_for(reporter: Reporter) -> Leader | None:
    order, store = reporter.order, reporter.heartbeat.store
    if not (order["peers"] or order["recording"]):
        return None
    terms = Terms(**order["terms"])
    checks = checks_across(reporter.session.scenario, terms)
    if not order["recording"]:
        peers = {starter.order["environment"]: Peer(starter) for starter in reporter.starters}
        return LiveLeader(checks, terms, reporter.tell, peers, order["store"], reporter.describe)
    if store.takes_more:
        checks = [c for c in checks if c.crosses and not c.only_times and c.role != Role.ADVICE]
    return RecordingLeader(
        checks, terms, reporter.tell, store, order["recording"][0], order["environment"]
    )


def report(reporter: Reporter) -> int:
    try:
        check_overrides(reporter.session.scenario, reporter.session.flags.overrides)
    except Refusal as error:
        reporter.send({"fatal": str(error)})
        return 2
    if leader := leader_for(reporter):
        reporter.leader, reporter.checks, reporter.choice = leader, leader.checks, []
        flags, names = reporter.session.flags, [check.name for check in leader.checks]
        flags.check = [name for name in flags.check if name in names]
    if reporter.order["rehearses"]:
        reporter.checks, reporter.choice = [OneCall()], []
    if by := reporter.order["captures"]:
        reporter.checks, reporter.choice = [Capture(by=by)], []
    try:
        code = run_cases(reporter)
    finally:
        if leader:
            leader.stop()
    if code == 3 and not reporter.has_opened:
        reporter.send({"units": []})
    return code


def work_as_forks(requests: socket.socket) -> NoReturn:
    order, code = cast(Order, serve_forks(requests)), 1
    try:
        code = work(order)
    except Exception:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(code)


def starters_for(order: Order) -> list[Starter]:
    """Before any of the spec's code has run, which no fork may inherit."""
    peers = order.get("peers", [])
    if not (CAN_FORK and peers) or any(
        peer["command"] != order["command"] or peer["variables"] != order["variables"]
        for peer in peers
    ):
        return list(map(Starter, peers))
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        os.close(order["pipe"])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        work_as_forks(theirs)
    theirs.close()
    return [Starter(peer, ForkServer(ours)) for peer in peers]


def work(order: Order) -> int:
    is_alone = order["args"][-1].startswith("--alone=")
    starters = [] if is_alone else starters_for(order)
    sys.dont_write_bytecode |= not order["writes_bytecode"]
    if checkout := Checkout(**order["checkout"]) if order["checkout"] else None:
        checkout.enter()
    if checkout or (order["is_peer"] and not order["terms"]["shares_inputs"]):
        guard_tree(checkout)
    if is_alone:
        return main(load_scenario(order), order["args"])
    os.set_inheritable(order["pipe"], False)
    heartbeat = Heartbeat(order)
    heartbeat.beat(None)
    scenario = load_scenario(order)
    heartbeat.variants = list(scenario.variants)
    try:
        session = Session(scenario, read_flags(scenario, order["args"]), heartbeat)
    except Refusal as error:
        os.write(order["pipe"], json.dumps(Event(fatal=str(error))).encode() + b"\n")
        return 2
    with tidy_output(), contextlib.ExitStack() as stack:
        stack.callback(session.close, 0)
        if order["is_peer"]:
            serve(session, heartbeat.store, order["pipe"])
            return 0
        return report(Reporter(session, heartbeat, starters))

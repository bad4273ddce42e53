"""What a process in one environment does for the process that leads."""

import contextlib
import dataclasses
import gc
import io
import os
import pickle
import socket
from typing import Any

import torch

from ..core.arguments import make_parser
from ..core.lineup import Lineup
from ..core.main import forget_case, open_results
from ..core.results import Result
from ..core.scope import FAILURES, Table
from ..core.session import Session
from ..equivalence.reference import Reference
from ..timing.blocks import BlockRunner
from ..timing.check import effort_of, make_runner
from ..timing.findings import describe_work
from ..timing.schedule import Schedule, Series
from .store import Store

# Untimed work before each block, as a process wakes with cold caches and parked threads.
WAKING_SECONDS = 3e-4
# A longer call hardly notices that.
LONG_CALL = 0.02


def scenario_across(scenario: Table, environment: str) -> Table:
    """Equivalence is checked across environments even if the spec has no such check."""
    given = {
        k: v for k, v in scenario["checks"].items() if k in ("equivalence", "timing")
    }
    name = f"{scenario['name']} in {environment}"
    return scenario | {"name": name, "checks": {"equivalence": {}} | given}


def sample_draws(device: torch.device) -> list[float]:
    torch.manual_seed(0)
    ones = torch.ones(64, device=device)
    drawn = [
        torch.dropout(ones, 0.5, True),
        torch.rand_like(ones),
        torch.randn_like(ones),
    ]
    return torch.cat(drawn).tolist()


def move_to(core: int | None) -> None:
    """Cores differ in speed for seconds on end. It is not pinned: threads would inherit that."""
    if core is not None and core in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {core})
        os.sched_setaffinity(0, allowed)


class Service:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.unit: Any = None
        self.timed: dict[str, tuple[BlockRunner, float]] = {}

    def turn_to(self, unit: Any) -> None:
        if unit[::2] != self.unit:
            self.unit, self.timed = unit[::2], {}
            self.lineup = Lineup(self.session, *unit)
            forget_case()

    def environment(self) -> Table:
        return open_results(self.session)[0]

    def load(self) -> None:
        """Answered once torch and the spec's code have loaded."""

    def settings(self, name: str) -> Table:
        return self.lineup.prepared(name).describe()

    def draws(self, name: str) -> list[float]:
        return sample_draws(self.lineup.prepared(name).device)

    def observe(self, name: str, reference: Reference) -> bytes:
        reference = dataclasses.replace(reference, lineup=self.lineup)
        saved = io.BytesIO()
        torch.save(reference.look_at(self.lineup.prepared(name)), saved)
        return saved.getvalue()

    def warm_up(self, name: str, phase: str) -> None:
        runner = make_runner(self.lineup, name, phase)
        runner.rebuild()
        one = Series(runner)
        Schedule([one], effort_of(self.lineup, name)[0]).warm_up(one)
        self.timed[name] = runner, max(one.cost, one.seconds)

    def rebuild(self, name: str) -> None:
        self.timed[name][0].rebuild()

    def run(self, name: str, calls: int, core: int | None) -> float:
        runner, seconds = self.timed[name]
        move_to(core)
        if seconds < LONG_CALL:
            runner.run(1 + int(WAKING_SECONDS / seconds))
        return runner.run(calls)

    def skipped_share(self, name: str) -> float:
        return self.timed[name][0].skipped_share()

    def describe(self, name: str, result: Result) -> Result:
        result.variant = name
        describe_work(self.lineup, result)
        return result


def serve_peer(scenario: Table, features: Table, words: list[str]) -> int:
    order = features["supervisor"].order
    scenario = scenario_across(scenario, order["environment"])
    features = features | {"store": Store(order["store"], is_source=False)}
    flags = make_parser(scenario).parse_args(words)
    service = Service(Session(scenario, features, flags))
    gc.freeze()
    channel = socket.socket(fileno=order["pipe"]).makefile("rwb")
    with contextlib.suppress(EOFError):
        while True:
            request, unit, args = pickle.load(channel)
            try:
                service.turn_to(unit)
                answer = "pass", getattr(service, request)(*args)
            except FAILURES as error:
                blamed = Result("", "", "").blame(error)
                answer = blamed.status, blamed.reason
            pickle.dump(answer, channel, protocol=4)
            channel.flush()
    return 0

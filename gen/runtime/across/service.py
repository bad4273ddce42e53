"""What a process in one environment does for the process that leads."""

import contextlib
import gc
import io
import pickle
import re
import socket
from types import SimpleNamespace

import torch

from ..checks.equivalence.reference import Trial
from ..checks.timing.blocks import BlockRunner
from ..checks.timing.check import Timing
from ..checks.timing.forks import move_to
from ..checks.timing.ratio_rules import Habits
from ..checks.timing.schedule import LONG_CALL, Schedule, Series
from ..checks.timing.stalls import Stalls
from ..core.case import Case
from ..core.errors import FAILURES, explain
from ..core.lineup import Lineup
from ..core.results import Result, Status
from ..core.scope import Scope
from ..core.session import Session
from ..extras.assertions import RATIO_METRICS
from ..script.main import forget_case, load_and_describe
from ..values.trees import tensors_in
from .origins import loaded_files
from .peer import Unit
from .sources import local_sources

# Untimed work before each block, as a process wakes with cold caches and parked threads.
WAKING_SECONDS = 3e-4


def sample_draws(device: torch.device) -> list[float]:
    torch.manual_seed(0)
    ones = torch.ones(64, device=device)
    drawn = [torch.dropout(ones, 0.5, True), torch.rand_like(ones), torch.randn_like(ones)]
    return torch.cat(drawn).tolist()


def drawn_sums(case: Case) -> dict[str, str]:
    """Enough to tell which of the tensors that a case starts from differ."""
    draw = case.draw()
    tensors = tensors_in(SimpleNamespace(**draw.values | draw.inputs | {"model": draw.model}))
    return {
        k[1:]: repr(t.detach().double().sum().item())
        for k, t in tensors.items()
        if t.is_floating_point()
    }


def describe_code(session: Session) -> Scope:
    unloaded = [name for name, (_, failure) in session.loaded.known.items() if failure]
    return {"sources": local_sources(), "unloaded": unloaded}


class Service:
    def __init__(self, session: Session) -> None:
        self.session, session.surroundings.are_paired = session, False
        self.lineup: Lineup
        self.timing = session.scenario.find(Timing) or Timing()
        self.unit: tuple[int, str] | None = None
        self.timed: dict[str, tuple[BlockRunner, float]] = {}

    def turn_to(self, unit: Unit) -> None:
        if unit[::2] != self.unit:
            self.timed = {}
            if self.unit:
                forget_case(self.lineup.case)
            self.unit, self.lineup = unit[::2], Lineup(Case(self.session, *unit))

    def environment(self) -> Scope:
        return load_and_describe(self.session) | describe_code(self.session)

    def sums(self) -> dict[str, str]:
        return drawn_sums(self.lineup.case)

    def files(self) -> dict[str, str]:
        return loaded_files()

    def load(self) -> None:
        """Answered once torch and the spec's code have loaded."""

    def settings(self, name: str) -> Scope:
        return self.lineup.prepared(name).describe()

    def draws(self, name: str) -> list[float]:
        return sample_draws(self.lineup.prepared(name).device)

    def observe(self, name: str, trial: Trial) -> bytes:
        saved, case = io.BytesIO(), self.lineup.case
        torch.save(trial.observe(self.lineup.prepared(name), trial.draw_of(case), case), saved)
        return saved.getvalue()

    def habits(self, name: str, phase: str) -> Habits:
        return Habits.of(self.timing.make_runner(self.lineup, name, phase))

    def warm_up(
        self, name: str, phase: str, budget: float, core: int | None, is_fresh: bool
    ) -> None:
        move_to(core)
        runner = self.timing.make_runner(self.lineup, name, phase)
        if is_fresh:
            runner.use_fresh_inputs()
        runner.rebuild()
        one = Series(runner)
        Schedule([one], budget).warm_up(one)
        self.timed[name] = runner, max(one.cost, one.seconds)

    def rebuild(self, name: str) -> None:
        self.timed[name][0].rebuild()

    def run(self, name: str, calls: int, core: int | None) -> float:
        runner, seconds = self.timed[name]
        move_to(core)
        if seconds < LONG_CALL:
            runner.run(1 + int(WAKING_SECONDS / seconds))
        return runner.run(calls)

    def stalls(self, name: str) -> Stalls:
        """Of the whole process, whichever variant asks."""
        return Stalls.now()

    def is_alone(self, name: str) -> bool:
        return self.timed[name][0].is_alone

    def skipped_share(self, name: str) -> float:
        return self.timed[name][0].skipped_share()

    def describe(self, name: str, result: Result, is_judged: bool, is_first: bool) -> Result:
        self.timing.describe(self.lineup, self.timed[name][0], result)
        asserts = self.lineup.options(self.timing, name).asserts
        if asserts and is_judged:
            ratios = {
                need for need in asserts.needs() if is_first and re.search(RATIO_METRICS, need)
            }
            self.lineup.demand(asserts.without(ratios), result, self.lineup.case.draw())
            result.gate = not is_first
        return result


def serve(session: Session, pipe: int) -> None:
    service = Service(session)
    gc.freeze()
    channel = socket.socket(fileno=pipe).makefile("rwb")
    with contextlib.suppress(EOFError):
        while True:
            request, unit, args = pickle.load(channel)
            try:
                service.turn_to(unit)
                answer = Status.PASS, getattr(service, request)(*args)
            except FAILURES as error:
                answer = Status.of(error), explain(error)
            pickle.dump(answer, channel, protocol=4)
            channel.flush()

"""What the checks share that go through the data."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.declaration import Demands
from ..core.draw import Draw
from ..core.errors import FAILURES, explain
from ..core.lineup import Check, Lineup
from ..core.results import Result, Status
from ..script.report import Progress


def start_side(lineup: Lineup, name: str, compared: bool) -> None:
    lineup.prepared(name).start(lineup.case.draw(), compared=compared)


@dataclass
class DataPass:
    """The variants on one item after another. One that raises drops out."""

    lineup: Lineup
    check: Check
    lost: dict[str, Result] = field(default_factory=dict)
    item: int | None = None
    only: list[str] | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in self.only or self.lineup.names if name not in self.lost]

    @contextlib.contextmanager
    def guarding(self, *names: str) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            place = "" if self.item is None else f"on item {self.item}, "
            for name in names:
                result = Result(name, self.check.name, self.check.name)
                self.lost.setdefault(name, result.mark(Status.of(error), place + explain(error)))

    def start(self, compared: bool) -> None:
        for name in self.names:
            with self.guarding(name):
                self.lineup.visit(name, start_side, compared)

    def draws(self, fewest: int, most: int | None = None) -> Iterator[Draw]:
        progress = Progress(f"{self.lineup.scenario.name}, {self.check.name}: item")
        with self.guarding(*self.lineup.names):
            for item, draw in itertools.islice(self.lineup.case.draws(fewest), most):
                if not self.names:
                    break
                self.item = item
                yield draw
                progress.advance()
                self.item = None


def fewest_items(lineup: Lineup, trials: int) -> int:
    """One pass through the data, or without any, this many draws."""
    return 1 if lineup.scenario.data else trials


def demand_of_each(lineup: Lineup, asserts: Demands | None, result: Result, fewest: int) -> None:
    """An assertion that takes an output or an item must hold on all of them."""
    if not asserts:
        return
    first = lineup.case.draw()
    varying = {"output", "expected", *first.given(), *lineup.prepared(result.variant).inputs.added}
    lineup.demand(asserts.without(varying), result, first)
    if (of_items := asserts.about(varying)).names():
        for item, draw in lineup.case.draws(fewest):
            if result.status != Status.PASS:
                return
            lineup.demand(of_items, result, draw)
            if result.status != Status.PASS:
                result.reason = f"on item {item}, {result.reason}"

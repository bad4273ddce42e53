"""One run of the script."""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from .devices import seed_all
from .scope import FAILURES, Refusal, Table, skip_if_absent
from .supervisor import Supervisor


class Outcomes:
    """Does each thing once, and remembers its value or its error."""

    def __init__(self) -> None:
        self.known: dict[Any, tuple[Any, BaseException | None]] = {}

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.known:
            try:
                self.known[key] = make(), None
            except FAILURES as error:
                self.known[key] = None, error
        value, failure = self.known[key]
        if failure:
            raise failure
        return value


@dataclasses.dataclass
class Session:
    """What all cases share."""

    scenario: Table
    features: Table
    flags: argparse.Namespace
    loaded: Outcomes = dataclasses.field(default_factory=Outcomes)

    @functools.cached_property
    def variants(self) -> list[str]:
        baseline, *others = self.scenario["variants"]
        return [baseline, *(k for k in others if k in (self.flags.variant or others))]

    @functools.cached_property
    def supervisor(self) -> Supervisor:
        found: Supervisor = self.features.get("supervisor", Supervisor())
        return found

    def enter(self, name: str | None) -> None:
        if reason := self.supervisor.enter(name):
            raise Refusal(reason)

    def variant(self, name: str) -> Table:
        """Its table, once the spec's imports and code and its own have run."""
        table: Table = self.scenario["variants"][name]
        self.enter(name)

        def load() -> Any:
            seed_all(0)  # What its code draws is then the same in every process.
            return table["load"]()

        try:
            if self.scenario.get("load_error"):
                raise self.scenario["load_error"]
            return table | (self.loaded.get(name, load) if "load" in table else {})
        except ModuleNotFoundError as error:
            raise skip_if_absent(error, self.scenario.get("modules", {})) from None

"""One run of a scenario."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from .declaration import running_order
from .devices import seed_all, started_devices
from .errors import FAILURES, released, skip_if_absent
from .outside import Surroundings
from .patches import noting_patches
from .prepared import Variant
from .scenario import AnyCheck, Scenario
from .scope import Scope
from .supervisor import Supervisor
from .switches import own_switches

Made = TypeVar("Made")


class Outcomes:
    """Does each thing once, and remembers its value or its error."""

    def __init__(self) -> None:
        self.known: dict[object, tuple[Any, BaseException | None]] = {}

    def get(self, key: object, make: Callable[[], Made]) -> Made:
        if key not in self.known:
            try:
                self.known[key] = make(), None
            except FAILURES as error:
                self.known[key] = None, released(error)
        value, failure = self.known[key]
        if failure:
            raise failure
        return cast(Made, value)


@dataclass
class Flags:
    """What a run may choose, named as on a script's command line."""

    overrides: dict[str, list[Any]] = field(default_factory=dict)
    device: Sequence[str] = ()
    variant: Sequence[str] = ()
    check: Sequence[str] = ()
    case: Sequence[str] = ()
    seed: int | None = None
    repeats: int | None = None
    budget: float | None = None
    precision: float | None = None
    replay: str | None = None
    json: str | None = None
    out: str = "specgen-out"
    strict: bool = False
    listing: bool = False
    alone: str | None = None  # A JSON list, in a process that a check starts: first its name.

    def __post_init__(self) -> None:
        if self.alone:
            self.check, self.json = json.loads(self.alone)[:1], None


@dataclass
class Session:
    """What all cases share."""

    scenario: Scenario
    flags: Flags = field(default_factory=Flags)
    supervisor: Supervisor = field(default_factory=Supervisor)
    loaded: Outcomes = field(default_factory=Outcomes)
    surroundings: Surroundings = field(default_factory=Surroundings)

    def __post_init__(self) -> None:
        self.switches: dict[str, Scope] = {name: {} for name in self.scenario.variants}
        self.supervisor.kernels = self.scenario.kernels
        self.scenario.kernels.start()
        first, *others = self.scenario.variants
        self.names = [first, *(k for k in others if k in (self.flags.variant or others))]
        for name in self.names:
            self.scenario.variants[name].side.start(self)

    def close(self, code: int) -> None:
        self.scenario.kernels.stop()
        for name in self.names:
            self.scenario.variants[name].side.stop(code)

    def is_asked(self, check: str) -> bool:
        """And not only brought along by another."""
        return check in (self.flags.check or [check])

    def chosen(self, checks: Sequence[AnyCheck]) -> list[AnyCheck]:
        needed = {role for check in checks if self.is_asked(check.name) for role in check.needs}
        kept = [check for check in checks if self.is_asked(check.name) or check.role in needed]
        return sorted(kept, key=running_order)

    def variant(self, name: str) -> Variant:
        """All of it, once the spec's imports and code and its own have run."""
        variant = self.scenario.variants[name]
        if variant.side.stand_in:
            return replace(self.variant(variant.side.stand_in), side=variant.side)
        self.supervisor.enter(name)

        def load() -> Scope:
            if self.scenario.load_error:
                raise self.scenario.load_error
            if not variant.load:
                return {}
            seed_all(0)  # What its code draws is then the same in every process.
            with own_switches(self.switches[name]), noting_patches(self.switches[name]):
                return variant.load()

        def load_and_wait() -> Scope:
            self.supervisor.drain()
            try:
                return load()
            finally:  # Its code may have used a device.
                names = self.flags.device or self.scenario.devices
                for device in started_devices([variant.device] if variant.device else names):
                    self.supervisor.holder = name, device
                    self.supervisor.drain()

        try:
            return replace(variant, **self.loaded.get(name, load_and_wait))
        except ModuleNotFoundError as error:
            raise skip_if_absent(error, self.scenario.modules) from None

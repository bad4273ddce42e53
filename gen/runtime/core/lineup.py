"""The variants of one case, each prepared when a check first needs it."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from .backend import Backend
from .case import Case
from .conditions import Conditions
from .devices import has_float64, open_device
from .errors import FAILURES, Refusal, skip_if_absent
from .prepared import Prepared
from .results import Result, Status
from .scenario import AnyCheck, Check, Variant
from .scope import Scope, evaluate
from .settings import Settings

Fill = Callable[[Result], None]


@dataclass
class Agreement:
    """What equivalence found, by name and part, and a way to look again."""

    statuses: dict[str, dict[str, Status]] = field(default_factory=dict)
    recheck: Callable[[str], str | None] = lambda name: None

    def on_forward(self, name: str) -> dict[str, Status]:
        return {k: status for k, status in self.statuses.get(name, {}).items() if k != "gradients"}

    def is_checked(self, name: str) -> bool:
        return set(self.on_forward(name).values()) == {Status.PASS}


def first_failed(statuses: dict[str, Status]) -> str | None:
    """As check/part."""
    wrong = (part for part, status in statuses.items() if status.is_failure)
    return next((part if "/" in part else f"equivalence/{part}" for part in wrong), None)


class Contest(Protocol):
    """What is held against the first of its names: variants, or environments."""

    names: list[str]
    agreement: Agreement

    def result(self, name: str, check: str, part: str) -> Result: ...
    def attempt(self, name: str, check: Check, part: str, fill: Fill) -> Result:
        """A result that `fill` completes, or that tells why it could not."""


class Lineup:
    def __init__(self, case: Case, is_eager: bool = False) -> None:
        self.is_eager = is_eager  # Whether backends are left out.
        self.case, self.session, self.scenario = case, case.session, case.scenario
        self.names, self.baseline = case.session.names, case.session.names[0]
        self.agreement = Agreement()
        self.found: list[Result] = []  # By the checks so far.

    def prepare(self, name: str, settings: Settings | None = None) -> Prepared:
        """A new one. With other settings, it is a referee, and eager."""
        open_device(self.case.device_of(name))  # Its absence is told before its code's faults.
        variant = self.session.variant(name)
        if settings or self.is_eager:
            variant = replace(variant, backend=Backend)
        return self.prepare_as(name, variant, settings)

    def prepare_as(self, name: str, variant: Variant, settings: Settings | None = None) -> Prepared:
        device = open_device(self.case.device_of(name))
        if settings and settings.widen and not has_float64(device):
            device = open_device("cpu")
        conditions = Conditions(
            (settings or self.case.settings(name)).with_amp(), device, self.session.switches[name]
        )
        draw = self.case.draw()
        is_first = name == self.baseline and not settings
        baseline = None if is_first else partial(self.prepared, self.baseline)
        try:
            return (variant.train or Prepared)(name, variant, conditions, draw, baseline)
        except ModuleNotFoundError as error:
            raise skip_if_absent(error, self.scenario.modules) from None

    def prepared(self, name: str) -> Prepared:
        return self.case.outcomes.get(("variant", name), partial(self.prepare, name))

    def is_lossy(self, name: str) -> bool:
        return self.scenario.variants[name].lossy

    def scope(self, name: str) -> Scope:
        return self.case.scope(name) | self.prepared(name).scope

    def options(self, check: AnyCheck, name: str) -> AnyCheck:
        """With the variant's own, and with values in place of formulas."""
        given = vars(check) | self.prepared(name).variant.checks.get(check.name, {})
        scope = self.scope(name)
        return replace(check, **{k: evaluate(v, scope) for k, v in given.items()})

    def forget(self, name: str) -> None:
        """Free a variant's copies."""
        self.case.outcomes.known.pop(("variant", name), None)
        gc.collect()

    def phases(self, given: Sequence[str]) -> Sequence[str]:
        return given or ["step" if self.scenario.trains else "forward"]

    def result(self, name: str, check: str, part: str) -> Result:
        return Result(name, check, part)

    def attempt(self, name: str, check: Check, part: str, fill: Fill) -> Result:
        result = Result(name, check.name, part)
        try:
            fill(result)
            result.settings = self.prepared(name).describe() | result.settings
            asserts = self.options(check, name).asserts
            if (
                asserts
                and not check.asserts_itself
                and result.status in (Status.PASS, Status.INCONCLUSIVE)
            ):
                asserts.apply(self, result, self.case.draw())
            return result
        except FAILURES as error:
            return Result(name, check.name, part).blame(error)

    def results(self, check: Check) -> Iterator[Result]:
        """Those of one check, held to each variant's known failures."""
        for result in check.run(self):
            variant = self.scenario.variants[result.variant]
            is_loaded = True
            try:
                variant = self.session.variant(result.variant)
            except Refusal:
                pass  # It crashed, which a known failure may cover.
            except FAILURES:
                is_loaded = False
            if variant.known_failures and check.is_excusable(result):
                variant.known_failures.apply(self, result, is_loaded)
            self.found.append(result)
            yield result

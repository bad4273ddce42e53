"""The variants of one case, each prepared when a check first needs it."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from ..values.copying import Copier
from .account import Account
from .backend import Backend
from .case import Case
from .conditions import Conditions
from .declaration import Declaration, Demands
from .devices import has_float64, open_device
from .discovery import Discovery
from .draw import Draw
from .errors import FAILURES, Refusal, Skip, skip_if_absent
from .kernels import Kernels, KernelUse
from .prepared import Prepared, Variant
from .requests import is_vacuous, note_launches, note_requests
from .results import Result, Role, Status
from .scenario import AnyCheck
from .scope import Scope, evaluate
from .settings import Settings
from .side import Answer, Side

Fill = Callable[[Result], None]


class Check(Declaration):
    nothing_to_do: ClassVar[str] = "it found nothing to check"

    def run(self, lineup: "Lineup") -> Iterator[Result]:
        raise NotImplementedError

    def unsafe_in(self, lineup: "Lineup") -> dict[str, str]:
        """Before any check runs: the variants that no other check may call, and why."""
        return {}

    def request(self, lineup: "Lineup") -> str:
        """What it means to ask for this check."""
        return self.name

    def is_due(self, lineup: "Lineup") -> bool:
        """Whether it must give a result. Advice need not, if it had something to look at."""
        if self.role not in (Role.ADVICE, Role.CHOICE):
            return True
        has_matter = any(result.role in self.needs for result in lineup.found)
        return bool(self.asserts or (self.needs and not has_matter))

    def is_baseline(self, lineup: "Lineup", result: Result) -> bool:
        return result.variant == lineup.baseline and len(lineup.scenario.variants) > 1


def output_of_one_call(lineup: "Lineup", name: str, draw: Draw) -> object:
    prepared = lineup.prepared(name)
    prepared.start(draw, compared=True)
    with prepared.entered():
        return Copier().tree(prepared.forward())


def settings_of_side(lineup: "Lineup", name: str) -> Scope:
    return lineup.prepared(name).describe()


def kernels_on(lineup: "Lineup", name: str) -> KernelUse:
    prepared = lineup.prepared(name)
    code = [prepared.variant.call, prepared.weights.copies(), prepared.inputs.values]
    return lineup.scenario.kernels.use_by(prepared.name, code)


class Lineup:
    def __init__(self, case: Case, is_eager: bool = False) -> None:
        self.is_eager = is_eager  # Whether backends are left out.
        self.case, self.session, self.scenario = case, case.session, case.scenario
        self.names, self.baseline = case.session.names, case.session.names[0]
        self.account = Account()  # Of this case alone.
        # Each compares a name again, and tells a fault.
        self.rechecks: list[Callable[[str], str | None]] = []
        self.found: list[Result] = []  # By the checks so far.
        self.unsafe: dict[str, dict[str, str]] = {}  # By the check that says so.
        self.barred: dict[str, str] = {}  # From the present check.

    def side(self, name: str) -> Side:
        return self.scenario.variants[name].side

    def stand_in(self, name: str) -> str:
        return self.side(name).stand_in or name

    def visit(self, name: str, errand: Callable[..., Answer], *args: object) -> Answer:
        """Runs `errand(lineup, name, *args)` where that side is."""
        return self.side(name).visit(errand, self, name, *args)

    def hold(self, name: str, make: Callable[..., Answer], *args: object) -> Answer:
        """Like `visit`, but what it makes stays there, and is good only for further errands."""
        return self.side(name).hold(make, self, name, *args)

    def prepare(self, name: str, settings: Settings | None = None) -> Prepared:
        """A new one. With other settings, it is a referee, and eager."""
        open_device(self.case.device_of(name))  # Its absence is told before its code's faults.
        variant = self.session.variant(name)
        if settings or self.is_eager:
            variant = replace(variant, backend=Backend)
        return self.prepare_as(name, variant, settings)

    def prepare_as(self, name: str, variant: Variant, settings: Settings | None = None) -> Prepared:
        name, source = self.stand_in(name), next(iter(self.scenario.variants))
        device = open_device(self.case.device_of(name))
        if settings and settings.widen and not has_float64(device):
            device = open_device("cpu")
        conditions = Conditions(
            (settings or self.case.settings(name)).with_amp(), device, self.session.switches[name]
        )
        draw = self.case.draw()
        baseline = None if name == source and not settings else partial(self.prepared, source)
        try:
            found: Prepared = self.side(name).prepare(
                name, variant, conditions, draw, baseline, Discovery(self.session.surroundings)
            )
        except ModuleNotFoundError as error:
            raise skip_if_absent(error, self.scenario.modules) from None
        return found

    def prepared(self, name: str) -> Prepared:
        """Of a side that is elsewhere, its stand-in, which tells its settings and nothing more."""
        if name in self.barred:
            raise Skip(self.barred[name])
        name = name if self.side(name).is_here else self.stand_in(name)
        return self.case.outcomes.get(("variant", name), partial(self.prepare, name))

    def kernels_of(self, name: str) -> KernelUse:
        with contextlib.suppress(*FAILURES):  # Its results tell why it does not run.
            if type(self.scenario.kernels) is not Kernels:
                return self.visit(name, kernels_on)
        return KernelUse()

    def is_lossy(self, name: str) -> bool:
        return self.scenario.variants[name].lossy

    def scope(self, name: str) -> Scope:
        return self.case.scope(name) | self.prepared(name).scope

    def options(self, check: AnyCheck, name: str) -> AnyCheck:
        """With the variant's own, and with values in place of formulas."""
        given = vars(check) | self.prepared(name).variant.checks.get(check.name, {})
        given |= dict.fromkeys(given.keys() & self.side(name).void)
        scope = self.scope(name)
        return replace(check, **{k: evaluate(v, scope) for k, v in given.items()})

    def forget(self, name: str) -> None:
        """Free a variant's copies."""
        self.case.outcomes.known.pop(("variant", name), None)
        gc.collect()

    def phases(self, given: Sequence[str]) -> Sequence[str]:
        return given or ["step" if self.scenario.trains else "forward"]

    def sample_output(self, name: str, draw: Draw) -> object:
        """Also leaves the variant's model and inputs as one call does."""
        return self.visit(name, output_of_one_call, draw)

    def demand(self, asserts: Demands | None, result: Result, draw: Draw) -> None:
        """Holds a result that came from this draw to the assertions."""
        if not asserts or result.status not in (Status.PASS, Status.INCONCLUSIVE):
            return
        found, name = dict(result.metrics), result.variant
        if "expected" in asserts.needs():
            with contextlib.suppress(*FAILURES):
                found["expected"] = self.sample_output(self.baseline, draw)
        if asserts.needs() & {"output", "model", *draw.inputs, *draw.item_names}:
            if not self.side(self.stand_in(name)).is_one_process:
                if "model" in asserts.needs():
                    raise Refusal("an assertion cannot see the model of several ranks")
                self.prepared(name).start(draw)
            elif not self.side(name).is_here:  # Its stand-in's model and inputs are in scope.
                output_of_one_call(self, name, draw)
            found["output"] = self.sample_output(name, draw)
        # The baseline has no ratio to itself, so an assertion on one must reach someone else.
        is_first = name == self.baseline
        is_shared = "asserts" not in self.prepared(name).variant.checks.get(result.check, {})
        is_excused = is_first and is_shared and len(self.scenario.variants) > 1
        asserts.apply(result, self.scope(name) | found, is_first, is_excused)

    def attempt(self, name: str, check: Check, part: str, fill: Fill) -> Result:
        """A result that `fill` completes, or that tells why it could not."""
        result = Result(name, check.name, part)
        try:
            fill(result)
            result.settings = self.visit(name, settings_of_side) | result.settings
            asserts = self.options(check, name).asserts
            if not check.asserts_itself:
                self.demand(asserts, result, self.case.draw())
            return result
        except FAILURES as error:
            return Result(name, check.name, part).blame(error)

    def asked_options(self, check: Check, name: str, own: Scope) -> Check:
        """As far as they can be told for a variant that may not even load."""
        given = vars(check) | own
        given |= dict.fromkeys(given.keys() & self.side(name).void)
        for key, value in given.items():
            with contextlib.suppress(*FAILURES):
                if callable(value):
                    open_device(self.case.device_of(name))
                    given[key] = evaluate(value, self.case.scope(name))
        return replace(check, **given)

    def enter(self, check: Check, result: Result) -> Result:
        """Into the account, once it is held to what it covered and to the known failures."""
        name, variant, is_loaded = result.variant, self.scenario.variants[result.variant], True
        try:
            variant = self.session.variant(name)
        except Refusal:
            pass  # It crashed, which a known failure may cover.
        except FAILURES:
            is_loaded = False
        result.role, result.matrix = check.role, check.is_matrix
        result.baseline = check.is_baseline(self, result)
        if (result.role, result.status) == (Role.PROOF, Status.PASS) and variant.side.doubt():
            result.metrics = {**result.metrics, "checked": False}
            result.details.append(variant.side.doubt())
        if is_vacuous(result):
            result.mark(Status.INCONCLUSIVE, "it compared nothing")
        # A variant that is known to be wrong may still agree with itself, or not.
        is_its_own = not variant.side.stand_in or result.status == Status.ERROR
        if variant.known_failures and is_its_own and check.is_excusable(result):
            variant.known_failures.apply(result, partial(self.case.scope, name), is_loaded)
        if check.role == Role.CHOICE or self.session.is_asked(check.name):
            own = variant.checks.get(check.name, {})
            # Among several rivals, one may be absent, and its own demands with it.
            if result.status == Status.SKIPPED and len(self.names) > 2:
                own = own | {"asserts": None} if "asserts" in own else {}
            options = self.asked_options(check, name, own)
            is_replay = check.replays and self.session.flags.replay is not None
            parts = [result.part] if is_replay else options.named_parts()
            note_requests(result, options, check.request(self), parts, "asserts" in own)
        if result.role != Role.CHOICE and result.settings:
            uses = self.kernels_of(name), self.kernels_of(self.baseline)
            note_launches(result, *uses, self.scenario.kernels.defined)
        self.found.append(result)
        self.account.add(result.record())
        return result

    def bar_from(self, check: Check) -> None:
        self.barred = {}
        for other in self.session.chosen(self.scenario.checks):
            if isinstance(other, Check) and other.name != check.name:
                if other.name not in self.unsafe:
                    self.unsafe[other.name] = other.unsafe_in(self)
                self.barred |= self.unsafe[other.name]

    def results(self, check: Check) -> Iterator[Result]:
        self.bar_from(check)
        count = len(self.found)
        for result in check.run(self):
            yield self.enter(check, result)
        if count == len(self.found) and check.is_due(self):
            nothing = Result(self.names[-1], check.name, check.name)
            yield self.enter(check, nothing.mark(Status.SKIPPED, check.nothing_to_do))

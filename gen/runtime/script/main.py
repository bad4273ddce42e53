"""Running every case."""

import contextlib
import gc
import io
import itertools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import torch

from ..core.account import Account
from ..core.case import Case, select_cases
from ..core.devices import open_device
from ..core.errors import FAILURES, Refusal, Skip, explain
from ..core.lineup import Check, Lineup
from ..core.results import Record, Result, Role, Status
from ..core.scenario import Scenario
from ..core.scope import Scope
from ..core.session import Session
from ..core.sweep import expand_cases, idle_filters
from .arguments import check_overrides, make_parser, read_flags
from .closing_table import ClosingTable
from .ending import hint_for, print_ending
from .machine import describe_machine
from .report import format_pairs, print_prose, print_table, show_progress, show_warning
from .result_file import ResultFile, ResultFileError
from .summary import SweepSummary

LONGEST_REASON = 2000


def record_of(case: Case, result: Result) -> Record:
    record: Scope = {"case": case.values, "device": case.device_of(result.variant)}
    if record["device"] != case.device:
        record["requested_device"] = case.device
        result.settings["device"] = record["device"]
    if result.status == Status.SKIPPED:
        try:
            open_device(record["device"])
        except Skip as absence:
            record["absent_device"], result.reason = True, str(absence)
    if result.reason and len(result.reason) > LONGEST_REASON:  # Its end names the user's line.
        result.reason = f"{result.reason[: LONGEST_REASON - 305]} ... {result.reason[-300:]}"
    return cast(Record, record) | result.record()


def with_lost_devices(lineup: Lineup, check: Check, results: Iterator[Result]) -> Iterator[Result]:
    """A lost device is its culprit's error, even if a check or a known failure has passed over it."""
    supervisor, erred = lineup.session.supervisor, set[str]()
    for result in results:
        if result.status == Status.ERROR:
            erred.add(result.variant)
        yield result
    supervisor.drain()
    for lost in supervisor.lost.values():
        if not (lost.is_told or lost.culprit in erred):
            result = Result(lost.culprit, check.name, check.name).mark(Status.ERROR, lost.reason)
            lineup.account.add(result.record())
            yield result
        lost.is_told = True


def forget_case(case: Case) -> None:
    case.outcomes.known.clear()
    case.session.surroundings.end_case()
    case.scenario.kernels.end_case()
    if "torch._dynamo" in sys.modules:
        # Or a later case would meet Dynamo's recompile limit, and run eagerly.
        torch.compiler.reset()
    gc.collect()


def load_and_describe(session: Session) -> Scope:
    """Prints what this runs on."""
    for name in session.names:
        # Loaded now so that versions are known; a failure comes with the results.
        with contextlib.suppress(*FAILURES):
            session.variant(name)
    found = describe_machine(list(session.scenario.modules))
    seed = session.scenario.seed if session.flags.seed is None else session.flags.seed
    found["seed"] = None if callable(seed) else seed
    versions = {"torch": found["torch"], "Python": found["python"]} | found["packages"]
    facts = [f"{name} {version}" for name, version in versions.items()]
    facts += [f"{found['cpu']} ({found['instruction_set']})", *found["gpus"]]
    if not callable(seed):
        facts.append(f"seed {seed}")
    print_prose(f"{session.scenario.name}: {', '.join(facts)}", is_always_wrapped=True)
    return found


class Run:
    """Prints and saves the results. `specgen run` has a subclass that sends them on."""

    is_alone = True  # In a suite, a filter may be meant for another spec.

    def __init__(self, session: Session) -> None:
        self.session, scenario = session, session.scenario
        self.checks = [check for check in scenario.checks if isinstance(check, Check)]
        self.choice = [scenario.choose] if isinstance(scenario.choose, Check) else []
        self.account, self.summary, self.table = Account(), SweepSummary(), ClosingTable()
        self.hint: str | None = None
        self.file: ResultFile | None = None

    def open(self, cases: list[Case]) -> list[Case]:
        """Gives the cases that are to be run."""
        self.file = ResultFile(path) if (path := self.session.flags.json) else None
        found = load_and_describe(self.session)
        if self.file:
            self.file.begin({"format": 1, "spec": self.session.scenario.name, "environment": found})
        return cases

    def results(self, lineup: Lineup, check: Check) -> Iterator[Result]:
        return lineup.results(check)

    def keep(self, lineup: Lineup, record: Record) -> None:
        if self.file:
            self.file.add(record)
        self.summary.add(record)
        self.table.add(record)
        self.account.add(record)
        if not any(check.role == Role.ADVICE for check in self.checks):
            self.hint = self.hint or hint_for(record, self.session.scenario.spec)

    def run_checks(self, case: Case, title: str) -> list[Result]:
        """Gives the results that are to be shown."""
        lineup, shown = Lineup(case), list[Result]()
        for check in [*self.session.chosen(self.checks), *self.choice]:
            show_progress(f"{title}: {check.name}")
            for result in with_lost_devices(lineup, check, self.results(lineup, check)):
                self.keep(lineup, record := record_of(case, result))
                if not record.get("absent_device"):
                    shown.append(result)
        return shown

    def run_case(self, case: Case, title: str) -> None:
        shown = self.run_checks(case, title)
        print_table(f"{format_pairs(case.values)} on {case.device}".strip(), shown)

    def close(self) -> int:
        conclusion = self.account.conclude(self.session.flags.strict)
        if self.file:
            self.file.finish(self.summary.rows(), conclusion)
        for line in self.summary.lines():
            print_prose(line)
        self.table.show()
        print_ending(self.account, conclusion, self.hint)
        return conclusion.exit_code


def list_cases(session: Session, cases: list[Case], checks: list[str]) -> None:
    for number, (first, *rest) in (
        (k, list(v)) for k, v in itertools.groupby(cases, lambda c: c.number)
    ):
        devices = ", ".join(case.device for case in (first, *rest))
        print(f"case {number}: {format_pairs(first.values) or '-'} on {devices}")
    print("variants:", ", ".join(session.names))
    print("checks:", ", ".join(session.flags.check or checks))


def run_cases(run: Run) -> int:
    session, flags, scenario = run.session, run.session.flags, run.session.scenario
    try:
        check_overrides(scenario, flags.overrides)
        cases = select_cases(session)
    except Refusal as error:
        make_parser(scenario).error(str(error))
    except FAILURES as error:
        print(f"error in `where`: {explain(error)}", file=sys.stderr)
        return 1
    known = {"variant": list(scenario.variants), "check": [c.name for c in run.checks]}
    unmatched = [
        f"no {kind} is named {name!r}; choose from {', '.join(known[kind])}"
        for kind, names in {"variant": flags.variant, "check": flags.check}.items()
        for name in names
        if name not in known[kind]
    ]
    if not cases:
        unmatched.append("no case is left by `where` and --case")
    elif flags.case and run.is_alone:
        sweep = expand_cases(scenario.params, scenario.sweep, flags.overrides)
        unmatched += idle_filters([sweep], flags.case)
    if unmatched:
        print(*unmatched, sep="\n", file=sys.stderr)
        return 3
    if flags.listing:
        list_cases(session, cases, known["check"])
        return 0
    try:
        cases = run.open(cases)
    except OSError as error:
        is_told = isinstance(error, ResultFileError)
        make_parser(scenario).error(str(error) if is_told else f"cannot write the results: {error}")
    gc.freeze()  # Keeps the collection after each case from walking through all of torch.
    for done, case in enumerate(cases, start=1):
        run.run_case(case, f"case {done} of {len(cases)}")
        forget_case(case)
    return run.close()


@contextlib.contextmanager
def tidy_output() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or each profile prints its start and stop.
    with warnings.catch_warnings():
        if not sys.warnoptions:
            warnings.showwarning = partial(show_warning, set())
        yield


def main(scenario: Scenario, words: Sequence[str]) -> int:
    try:
        run, code = Run(Session(scenario, read_flags(scenario, words))), 1
    except Refusal as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    try:
        with tidy_output():
            code = run_cases(run)
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        code = 130
    except ResultFileError as error:
        print(f"\nerror: {error}; the run has stopped", file=sys.stderr)
    finally:
        if run.file:
            run.file.close()
        run.session.close(code)
    return code

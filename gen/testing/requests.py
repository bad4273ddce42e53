"""A pytest plugin: a request that no test of its spec met fails the session, as it does a script."""

import json
from collections.abc import Generator
from typing import Any

import pytest

from ..runtime.core.account import Account
from ..runtime.core.results import Record, Status

RESULTS = pytest.StashKey[list[str]]()
COUNTED = ("spec", "variant", "check", "part", "status", "role", "baseline", "gate", "asked", "met")


def slimmed(record: Record) -> str:
    """What tells of requests, in a form that xdist can send."""
    return json.dumps({key: record.get(key) for key in COUNTED if key in record} | {"metrics": {}})


def doubts_about(variant: str, of_case: list[Record]) -> list[str]:
    """Why its test is no pass. Its neighbours count for the requests that they met."""
    own = [record for record in of_case if record["variant"] == variant]
    if not own:  # A baseline, which has run if another variant got a verdict.
        return [] if any(r["status"].is_decided for r in of_case) else ["no check applies to it"]
    if not any(record["status"].is_decided for record in own):
        return ["nothing passed"]
    met = {name for record in of_case for name in record.get("met", ())}
    if all(record.get("baseline") for record in own):  # It cannot meet them, and need not.
        met |= {name for record in own for name in record.get("asked", ())}
    return Account(record | {"met": sorted(met)} for record in own).doubts()


class SessionAccount:
    def __init__(self) -> None:
        self.results: dict[str, dict[str, None]] = {}  # By spec file.

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "call":
            report.specgen_results = item.stash.get(RESULTS, [])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := getattr(report, "specgen_results", None):
            self.results.setdefault(report.fspath, {}).update(dict.fromkeys(found))

    def unproven(self) -> list[str]:
        lines = []
        for path, found in self.results.items():
            records = (
                record | {"status": Status(record["status"])} for record in map(json.loads, found)
            )
            if unmet := Account(records).unmet():
                lines.append(f"NOT PROVEN {path}: {', '.join(unmet)}")
        return lines

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self.unproven():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        for line in self.unproven():
            terminalreporter.write_line(line, red=True, bold=True)

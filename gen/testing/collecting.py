"""A pytest plugin: each case and variant of a spec is a test."""

import collections
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from ..building.layout import SUFFIXES, specs_folder
from ..compiler.analysis.checks import check_schemas
from ..compiler.api import compile_file
from ..compiler.errors import SpecError
from ..errors import Fault
from ..results.listing import Listing
from ..results.reading import headline_of, place_of
from ..runtime.core.results import Record, Status
from .requests import RESULTS, SessionAccount, doubts_about, slimmed
from .running import SpecRuns
from .turns import ALONE


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "specgen: a case and variant of a spec")
    config.pluginmanager.register(SessionAccount())


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A repository has other YAML files too."""
    if file_path.suffix.lower() not in SUFFIXES or file_path.name.startswith("."):
        return None
    is_meant = parent.session.isinitpath(file_path) or specs_folder(file_path.parent)
    if is_meant or re.search(
        rb"(?m)^(\xef\xbb\xbf)?(checks|variants|call):", file_path.read_bytes()
    ):
        return SpecFile.from_parent(parent, path=file_path)
    return None


def labels_of(units: list[str]) -> list[str]:
    """By what tells them apart, in characters that -k takes."""
    cases = [case | {"": device} for case, device in map(json.loads, units)]
    varied = [
        k
        for k in dict.fromkeys(k for case in cases for k in case)
        if any(case.get(k) != cases[0].get(k) for case in cases)
    ]
    labels = [
        re.sub(
            r"[^\w:+.-]+", "_", "-".join(f"{k}:{case[k]}".lstrip(":") for k in varied if k in case)
        )
        for case in cases
    ]
    counts = collections.Counter(labels)
    return [f"{label}-{n}" if counts[label] > 1 else label for n, label in enumerate(labels)]


def skip(reason: str) -> NoReturn:
    """At the spec, and not at this file."""
    raise pytest.skip.Exception(reason, _use_item_location=True)


class SpecFile(pytest.File):
    def collect(self) -> Iterator["VariantTest"]:
        try:
            self.runs = SpecRuns(compile_file(self.path))
            units = self.runs.list_units()
        except Fault as error:
            raise self.CollectError(str(error)) from None
        spec = self.runs.compiled.spec
        if self.runs.compiled.warnings:
            self.warn(pytest.PytestWarning(str(SpecError(self.runs.compiled.warnings))))
        if not units:
            pytest.skip("no case is left by `where`", allow_module_level=True)
        for unit, label in zip(units, labels_of(units), strict=True):
            for variant in spec.variants:
                name = f"{variant.name}[{label}]" if label else variant.name
                test = VariantTest.from_parent(
                    self,
                    name=name,
                    nodeid=f"{self.nodeid}::{name}",
                    unit=unit,
                    variant=variant.name,
                )
                test.add_marker("specgen")
                if any("x-timed" in check_schemas()[kind] for kind in spec.checks):
                    test.add_marker(ALONE)
                yield test


class VariantTest(pytest.Item):
    parent: SpecFile

    def __init__(self, *, unit: str, variant: str, **given: Any) -> None:
        super().__init__(**given)
        self.unit, self.variant = unit, variant

    def batch(self) -> list["VariantTest"]:
        """The tests that one process runs with it, since each start loads torch."""
        if hasattr(self.config, "workerinput"):  # It cannot know which others it will get.
            return [self]
        later = self.session.items[self.session.items.index(self) :]
        own = [t for t in later if isinstance(t, VariantTest) and t.parent is self.parent]
        may_stop = self.config.getoption("maxfail")
        return [test for test in own if test.unit == self.unit or not may_stop]

    def records(self) -> list[Record]:
        runs = self.parent.runs
        if (self.unit, self.variant) not in runs.waiting:
            runs.run([(test.unit, test.variant) for test in self.batch()])
        return runs.waiting.pop((self.unit, self.variant))

    def runtest(self) -> None:
        of_case = self.records()
        # Also if it fails or is skipped.
        self.stash[RESULTS] = [slimmed(r) for r in of_case if not r.get("absent_device")]
        own = [r for r in of_case if r["variant"] == self.variant or r["check"] == "load"]
        told = Listing(own).text()
        for record in own:
            if record["status"].is_failure:
                pytest.fail(f"{place_of(record)}: {headline_of(record)}\n\n{told}", pytrace=False)
        self.add_report_section("call", "specgen", told)
        self.user_properties += [(place_of(r), r["summary"]) for r in own if r["summary"]]
        for record in own:
            if record["status"] == Status.XFAIL:
                pytest.xfail(headline_of(record))
        if doubts := doubts_about(self.variant, of_case):
            unpassed = (r for r in own or of_case if r["status"] != Status.PASS)
            causes = [f"{r['status']}: {place_of(r)}: {headline_of(r)}" for r in unpassed]
            skip(next(iter(causes), doubts[0]))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, Fault):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.stem}: {self.name}"

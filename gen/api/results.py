"""Results as Python objects."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, overload

from ..errors import UsageFault
from ..files import write_atomically
from ..results import reading
from ..results.exports import flat_rows
from ..results.formats import FORMATS, check_replaceable, report_as
from ..results.listing import Listing
from ..runtime.core.results import Record
from ..runtime.script.result_file import ResultFile, ResultFileError


@dataclass(frozen=True)
class Result:
    """One part of one check, for one variant. `specgen schema results` describes each field."""

    spec: str
    case: dict[str, Any]
    device: str
    variant: str
    check: str
    part: str
    status: Literal["pass", "fail", "error", "skipped", "inconclusive", "xfail"]
    reason: str | None = None
    summary: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    samples: list[float] = field(default_factory=list, repr=False)
    files: list[str] = field(default_factory=list)
    environment: str | None = None
    against: str | None = None
    requested_device: str | None = None
    absent_device: bool = False
    node: str | None = None
    covered: dict[str, Any] = field(default_factory=dict, repr=False)


def result_of(record: Record) -> Result:
    known = {known.name for known in fields(Result)}
    given: dict[str, Any] = {k: v for k, v in record.items() if k in known}
    given["status"] = record["status"].value
    return Result(**given)


class Results(Sequence[Result]):
    """All results of a run. It prints as a table, and is true if it is `ok`."""

    def __init__(self, path: Path) -> None:
        self._content = path.read_bytes()
        self._file = reading.parse_results(path, self._content, keeps_samples=True)
        self._results = list(map(result_of, self._file.records))

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def exit_code(self) -> int:
        """1 for a failure, 3 if a request was not met, and else 0."""
        return self._file.conclusion.exit_code

    @property
    def conclusion(self) -> str:
        """The run's last line."""
        return self._file.conclusion.line

    @property
    def ok(self) -> bool:
        """Whether that begins with OK: nothing failed or is in doubt, and every request was met."""
        return self._file.conclusion.is_ok

    @property
    def environment(self) -> dict[str, Any]:
        """What it ran on."""
        return self._file.environment

    def assert_ok(self) -> None:
        """Raise AssertionError with what did not pass, unless it is `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(Listing.of(self._file, shows_passes=False).text())

    def to_records(self) -> list[dict[str, Any]]:
        """A flat dict for each result, as `pandas.DataFrame` takes them."""
        return flat_rows([self._file])

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a result file, or as a report if the name ends in .html, .md, .csv or .xml."""
        path = Path(path)
        if (suffix := path.suffix.lower()) in FORMATS and suffix != ".json":
            check_replaceable(path)
            return write_atomically(path, report_as(FORMATS[suffix], [self._file]))
        try:
            claim = ResultFile(str(path))
        except ResultFileError as error:
            raise UsageFault(str(error)) from None
        try:
            write_atomically(path, self._content)
        finally:
            claim.file.close()

    def __repr__(self) -> str:
        return Listing.of(self._file).text()

    def _repr_html_(self) -> str:
        return Listing.of(self._file).html()


def load(path: str | os.PathLike[str]) -> Results:
    """Read a file that `Results.save` or `--json` wrote."""
    try:
        return Results(Path(path))
    except OSError as error:
        raise UsageFault(f"cannot read {os.fspath(path)}: {error.strerror}") from None

"""A result, and the form in which it is stored. Needs no torch."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict, TypeGuard

from .errors import Limit, Skip, explain
from .scope import Scope

NEEDS_A_RIVAL = "a ratio needs a later variant, or a commit as in `specgen run --against main`"


class Status(str, enum.Enum):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"
    XFAIL = "xfail"

    __str__ = str.__str__

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAIL, Status.ERROR)

    @staticmethod
    def of(error: BaseException) -> "Status":
        if isinstance(error, Limit):
            return Status.INCONCLUSIVE
        return Status.SKIPPED if isinstance(error, Skip) else Status.ERROR


@dataclass
class Result:
    variant: str
    check: str
    part: str
    status: Status = Status.PASS
    reason: str | None = None
    summary: str = ""
    metrics: Mapping[str, object] = field(default_factory=dict)
    settings: Scope = field(default_factory=dict)
    samples: list[float] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # Lines to print below the table.
    files: list[str] = field(default_factory=list)
    environment: str = ""  # Set where several are compared.

    def mark(self, status: Status, reason: str) -> "Result":
        self.status, self.reason = status, reason
        return self

    def blame(self, error: BaseException) -> "Result":
        return self.mark(Status.of(error), explain(error))


def is_score(metric: object) -> TypeGuard[Scope]:
    """Whether it is one of quality's, which stay mappings in a result file."""
    return isinstance(metric, dict) and "worst_item" in metric


class Record(TypedDict, total=False):
    """A result in its file; results.schema.json describes each field."""

    case: Scope
    device: str
    requested_device: str
    absent_device: bool
    variant: str
    environment: str
    against: str
    check: str
    part: str
    status: Status
    reason: str | None
    summary: str
    metrics: Mapping[str, object]
    settings: Scope
    samples: list[float]
    files: list[str]
    spec: str
    node: str
    ends_case: bool
    run: str  # In a report on several files of one spec, which it came from.

"""A result, and the form in which it is stored. Needs no torch."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict, TypeGuard, cast

from .errors import Limit, Skip, explain
from .scope import Scope

NEEDS_A_RIVAL = "a ratio needs a later variant, or a commit as in `specgen run --against main`"
MOST_NAMED = 32  # Of the tensors that a result covered, in its file.
OPTIONAL_FIELDS = ("environment", "gate", "baseline", "matrix")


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

    @property
    def is_decided(self) -> bool:
        return self not in (Status.SKIPPED, Status.INCONCLUSIVE)

    @staticmethod
    def of(error: BaseException) -> "Status":
        if isinstance(error, Limit):
            return Status.INCONCLUSIVE
        return Status.SKIPPED if isinstance(error, Skip) else Status.ERROR


class Role(str, enum.Enum):
    """What a check's results are for. Checks run in this order."""

    PROOF = "proof"  # Holds variants against the baseline. A failure withholds their ratios.
    PROPERTY = "property"  # Holds each variant to itself. A failure withholds its ratios too.
    SPEED = "speed"  # Times each phase in pairs.
    MEASURE = "measure"
    ADVICE = "advice"  # Speaks of other results, and may have nothing to say.
    CHOICE = "choice"

    __str__ = str.__str__


@dataclass
class Coverage:
    """What one result really looked at."""

    tensors: list[str] = field(default_factory=list)  # By their paths.
    items: int = 0  # Of the spec's data.
    trials: int = 0  # Sets of inputs that counted.
    phases: list[str] = field(default_factory=lambda: ["forward"])
    values: bool = False  # Whether it judged all of their values, and not their form alone.
    demands: list[str] = field(default_factory=list)  # The assertions and gates that it tested.
    leaves_items: bool = False  # Whether a limit of its own left items that no check compares.

    @classmethod
    def joined(cls, parts: list["Coverage"], trials: int) -> "Coverage":
        """Of those in which a trial counted."""
        judged = [one for one in parts if one.trials]
        return cls(
            tensors=list(dict.fromkeys(path for one in judged for path in one.tensors)),
            trials=trials,
            phases=sorted({phase for one in judged for phase in one.phases}),
            values=any(one.values for one in judged),
            demands=list(dict.fromkeys(name for one in judged for name in one.demands)),
        )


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
    covered: Coverage = field(default_factory=Coverage)
    gate: bool = False  # Whether it had a limit to decide, which no other result can do for it.
    # The rest is filled in from the check's declaration.
    role: Role = Role.MEASURE
    baseline: bool = False  # Whether others are held against it.
    matrix: bool = False
    asked: list[str] = field(default_factory=list)
    met: list[str] = field(default_factory=list)

    def mark(self, status: Status, reason: str) -> "Result":
        self.status, self.reason = status, reason
        return self

    def blame(self, error: BaseException) -> "Result":
        return self.mark(Status.of(error), explain(error))

    def record(self) -> "Record":
        """Without its case and device."""
        names = self.covered.tensors
        covered = vars(self.covered) | {"tensors": names[:MOST_NAMED], "tensor_count": len(names)}
        found = {k: v for k, v in vars(self).items() if v or k not in OPTIONAL_FIELDS}
        found.pop("details")
        return cast(Record, found | {"covered": {k: v for k, v in covered.items() if v}})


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
    covered: Scope
    gate: bool
    role: Role
    baseline: bool
    matrix: bool
    asked: list[str]
    met: list[str]
    spec: str
    node: str
    ends_case: bool
    run: str  # In a report on several files of one spec, which it came from.

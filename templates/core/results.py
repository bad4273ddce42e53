"""Results, their file and the exit code."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from .scope import Skip, Table, explain


@dataclass
class Result:
    variant: str
    check: str
    part: str
    status: str = "pass"
    reason: str | None = None
    summary: str = ""
    metrics: Table = field(default_factory=dict)
    settings: Table = field(default_factory=dict)
    samples: list[float] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # Lines to print below the table.
    files: list[str] = field(default_factory=list)
    environment: str = ""  # Set where several are compared.

    def mark(self, status: str, reason: str) -> "Result":
        self.status, self.reason = status, reason
        return self

    def blame(self, error: BaseException) -> "Result":
        status = "skipped" if isinstance(error, Skip) else "error"
        return self.mark(status, explain(error))


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are stored as text."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


class ResultFile:
    """Whole JSON at all times: one write adds a result and the closing brackets."""

    CLOSING = b"\n]}\n"

    def __init__(self, path: str, has_results: bool = False) -> None:
        """Goes on with a file that `text` began."""
        self.file = open(path, "r+b", buffering=0)
        self.separator = b",\n" if has_results else b"\n"

    @classmethod
    def text(cls, head: Table, records: list[Table]) -> bytes:
        lines = ",".join(f"\n{json.dumps(record)}" for record in records)
        return f'{json.dumps(head)[:-1]}, "results": [{lines}'.encode() + cls.CLOSING

    def add(self, record: Table) -> None:
        text = json.dumps(strict_json(record), allow_nan=False, default=str)
        self.file.seek(-len(self.CLOSING), 2)
        self.file.write(self.separator + text.encode() + self.CLOSING)
        self.separator = b",\n"

    def finish(self, summary: list[Table]) -> None:
        if summary:
            self.file.seek(-len(self.CLOSING), 2)
            self.file.write(f'\n], "summary": {json.dumps(summary)}}}\n'.encode())
        self.file.close()


def is_proof(record: Table, variants: list[str]) -> bool:
    """The baseline alone cannot satisfy equivalence, unless there is no other variant."""
    is_alone = record["check"] == "equivalence" and record["variant"] == variants[0]
    is_alone &= "against" not in record
    return record["status"] in ("pass", "xfail") and not (is_alone and variants[1:])


def conclude(statuses: set[str], unproven: set[str], strict: bool) -> tuple[int, str]:
    """The exit code and its meaning."""
    if statuses & {"fail", "error"}:
        return 1, "FAILED"
    if strict and statuses & {"skipped", "inconclusive"}:
        return 1, "FAILED under --strict"
    if unproven:
        return 3, f"NOT PROVEN (nothing passed {', '.join(sorted(unproven))})"
    return 0, "OK"

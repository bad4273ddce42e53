"""From all results to the last line and the exit code. Needs no torch."""

import collections
from collections.abc import Sequence

from ..core.results import Record, Status


def is_proof(record: Record, variants: Sequence[str]) -> bool:
    """The baseline alone cannot satisfy equivalence, unless there is no other variant."""
    is_alone = record["check"] == "equivalence" and record["variant"] == variants[0]
    is_alone = is_alone and "against" not in record and len(variants) > 1
    return record["status"] in (Status.PASS, Status.XFAIL) and not is_alone


class Tally:
    def __init__(self) -> None:
        self.counts: collections.Counter[Status] = collections.Counter()
        self.absences: dict[str, str | None] = {}  # Each is told once, and not counted.
        self.is_unchecked = False

    def add(self, record: Record) -> None:
        if record.get("absent_device"):
            self.absences.setdefault(record["device"], record["reason"])
        else:
            self.counts[record["status"]] += 1
        self.is_unchecked |= record["metrics"].get("checked") is False

    def conclude(self, unproven: set[str], strict: bool) -> tuple[int, str]:
        """The exit code, and the lines that end a run."""
        doubts = self.absences or self.counts.keys() & {Status.SKIPPED, Status.INCONCLUSIVE}
        code, meaning = 0, "OK"
        if any(status.is_failure for status in self.counts):
            code, meaning = 1, "FAILED"
        elif strict and doubts:
            code, meaning = 1, "FAILED under --strict"
        elif unproven:
            code, meaning = (3, f"NOT PROVEN (nothing passed {', '.join(sorted(unproven))})")
        lines = [f"skipped {device}: {why}" for device, why in self.absences.items()]
        if self.is_unchecked:
            lines.append("unchecked: no `equivalence` check showed that these agree")
        counted = ", ".join(f"{n} {status}" for status, n in self.counts.most_common())
        return code, "\n".join(["", *lines, f"{meaning}: {counted or 'no results'}"])

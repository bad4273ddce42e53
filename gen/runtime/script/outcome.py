"""From all results to the last line and the exit code. Needs no torch."""

import collections
import shlex
from collections.abc import Sequence

from ..core.results import Record, Status

NEEDS_NO_PASS = {"explain"}  # It has nothing to say of variants that agree and are as fast.


def explain_hint(record: Record, spec: str) -> str | None:
    """The command that tells where a difference is made."""
    is_difference = record["status"] == Status.FAIL and "path" in record["metrics"]
    if not (spec and is_difference) or "against" in record or "compared" in record["metrics"]:
        return None
    return shlex.join(["specgen", "explain", spec, "--variant", record["variant"]])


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
        self.hint: str | None = None

    def add(self, record: Record, spec: str = "") -> None:
        """`spec` is the path of one that does not explain its own failures."""
        self.hint = self.hint or explain_hint(record, spec)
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
        elif unproven := unproven - NEEDS_NO_PASS:
            code, meaning = (3, f"NOT PROVEN (nothing passed {', '.join(sorted(unproven))})")
        lines = [f"skipped {device}: {why}" for device, why in self.absences.items()]
        if self.is_unchecked:
            lines.append(
                "unchecked: no `equivalence` check, or assertion on `quality`, showed that these agree"
            )
        if self.hint:
            lines.append(f"to find where the difference is made: {self.hint}")
        counted = ", ".join(f"{n} {status}" for status, n in self.counts.most_common())
        return code, "\n".join(["", *lines, f"{meaning}: {counted or 'no results'}"])

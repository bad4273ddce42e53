"""The lines that end a run. Needs no torch."""

import shlex
from collections.abc import Sequence

from ..core.account import Account, Conclusion
from ..core.results import Record, Status
from .report import print_prose


def hint_for(record: Record, spec: str, sides: Sequence[str] = ()) -> str | None:
    """The command that tells where a difference is made. `spec` is the path, if it is known."""
    is_difference = record["status"] == Status.FAIL and "path" in record["metrics"]
    sides = sides if "against" in record else ()
    if not (spec and is_difference) or "compared" in record["metrics"]:
        return None
    if "against" in record and not sides:
        return None
    command = shlex.join(["specgen", "explain", spec, "--variant", record["variant"], *sides])
    return f"to find where the difference is made: {command}"


def print_ending(account: Account, conclusion: Conclusion, hint: str | None) -> None:
    print()
    for note in account.notes():
        print_prose(note)
    print(*filter(None, [hint, conclusion.line]), sep="\n", flush=True)

"""Declared failures, which must keep failing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core.errors import FAILURES, explain
from ..core.results import Result, Status
from ..core.scope import Scope, evaluate


@dataclass
class KnownFailures:
    entries: Sequence[Scope]  # Each has a reason, and may have a part and a `when`.

    def apply(self, result: Result, scope: Callable[[], Scope], is_loaded: bool) -> None:
        if not (result.status == Status.PASS or result.status.is_failure):
            return
        for entry in self.entries:
            if entry.get("part") not in (None, result.part, f"{result.check}/{result.part}"):
                continue
            if "part" in entry and not is_loaded:
                continue  # Code that does not load is another fault than that part's.
            try:
                if callable(when := entry.get("when", True)):
                    when = bool(evaluate(when, scope()))
            except FAILURES as error:
                result.mark(Status.ERROR, f"in known_failures: {explain(error)}")
                return
            if not when:
                continue
            if result.status == Status.PASS:
                told = f"passes, but is a known failure ({entry['reason']}); remove the entry"
                result.mark(
                    Status.FAIL, told if "part" in entry else f"{told}, or give it a `part`"
                )
            else:
                result.mark(Status.XFAIL, f"{entry['reason']}\n{result.reason}")
            return

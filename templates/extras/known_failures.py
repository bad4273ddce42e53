"""Declared failures, which must keep failing."""

import contextlib

from ..core.lineup import Lineup
from ..core.results import Result
from ..core.scope import FAILURES, evaluate, explain


def apply_known_failures(lineup: Lineup, result: Result) -> None:
    if result.status not in ("pass", "fail", "error"):
        return
    variant = lineup.scenario["variants"][result.variant]
    with contextlib.suppress(*FAILURES):
        variant = lineup.session.variant(result.variant)
    for entry in variant.get("known_failures", []):
        if entry.get("part") not in (
            None,
            result.part,
            f"{result.check}/{result.part}",
        ):
            continue
        try:
            when = entry.get("when", True)
            if not (
                evaluate(when, lineup.scope(result.variant)) if callable(when) else when
            ):
                continue
        except FAILURES as error:
            result.mark("error", f"in known_failures: {explain(error)}")
            return
        if result.status == "pass":
            advice = "remove the entry" + ", or give it a `part`" * (
                "part" not in entry
            )
            result.mark(
                "fail", f"passes, but is a known failure ({entry['reason']}); {advice}"
            )
        else:
            result.mark("xfail", f"{entry['reason']}\n{result.reason}")
        return

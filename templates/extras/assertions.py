"""The `assert` option of a check."""

from typing import Any

from ..core.copying import Copier
from ..core.lineup import Lineup
from ..core.results import Result
from ..core.scope import FAILURES, evaluate, explain, wanted


def sample_output(lineup: Lineup, name: str) -> Any:
    def run() -> Any:
        prepared = lineup.prepared(name)
        prepared.start(lineup.draw())
        with prepared.entered():
            output = prepared.forward()
        return Copier().tree(output)

    return lineup.outcomes.get(("output", name), run)


def apply_assertions(lineup: Lineup, result: Result) -> None:
    name = result.variant
    for text, test in (
        lineup.spelled_options(result.check, name).get("assert", {}).items()
    ):
        scope = lineup.scope(name) | lineup.prepared(name).scope | result.metrics
        needs = wanted(test)
        if "output" in needs:
            scope["output"] = sample_output(lineup, name)
        if "expected" in needs:
            try:
                scope["expected"] = sample_output(lineup, lineup.baseline)
            except FAILURES:
                scope.pop("expected", None)
        if missing := [need for need in needs if need not in scope]:
            # The baseline has no ratio to itself, so such an assertion is for the others.
            is_ratio = all(need.startswith(("speedup", "verdict")) for need in missing)
            if result.status == "pass" and not (is_ratio and name == lineup.baseline):
                result.mark("inconclusive", f"assert {text}: there is no {missing[0]}")
            continue
        try:
            held = bool(evaluate(test, scope))
        except FAILURES as error:
            result.mark("error", f"assert {text}: {explain(error)}")
            return
        if not held:
            shown = [f"{k} is {scope[k]!r:.200}" for k in needs if k in result.metrics]
            result.mark("fail", "; ".join([f"assert {text} does not hold", *shown]))
            return

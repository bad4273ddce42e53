"""The `assert` option of a check."""

import contextlib
from typing import Any

from ..core.copying import Copier
from ..core.lineup import Lineup
from ..core.results import Result
from ..core.scope import FAILURES, Table, evaluate, explain, wanted


def sample_output(lineup: Lineup, name: str) -> Any:
    """Also leaves the variant's model and inputs as one call on the first inputs does."""
    prepared = lineup.prepared(name)
    prepared.start(lineup.draw(), is_compared=True)
    with prepared.entered():
        return Copier().tree(prepared.forward())


def assertion_scope(lineup: Lineup, result: Result, needs: set[str]) -> Table:
    found = dict(result.metrics)
    if "expected" in needs:
        with contextlib.suppress(*FAILURES):
            found["expected"] = sample_output(lineup, lineup.baseline)
    if needs & {"output", "model", *lineup.draw().inputs}:
        found["output"] = sample_output(lineup, result.variant)
    return lineup.scope(result.variant) | lineup.prepared(result.variant).scope | found


def apply_assertions(lineup: Lineup, result: Result) -> None:
    name = result.variant
    tests = lineup.spelled_options(result.check, name).get("assert", {})
    scope = assertion_scope(
        lineup, result, {k for test in tests.values() for k in wanted(test)}
    )
    for text, test in tests.items():
        needs = wanted(test)
        if missing := [need for need in needs if need not in scope]:
            # The baseline has no ratio to itself, so such an assertion is for the others.
            is_ratio = all(
                need.startswith(("speedup", "verdict", "p_value", "checked"))
                for need in missing
            )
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

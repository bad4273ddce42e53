"""The `assert` option of a check."""

import contextlib
from dataclasses import dataclass

from ..core.errors import FAILURES, explain
from ..core.lineup import Lineup
from ..core.results import Result, Status
from ..core.scope import Formula, Scope, evaluate, wanted
from ..values.copying import Copier

RATIO_METRICS = ("speedup", "verdict", "p_value", "checked")


def sample_output(lineup: Lineup, name: str) -> object:
    """Also leaves the variant's model and inputs as one call on the first inputs does."""
    prepared = lineup.prepared(name)
    prepared.start(lineup.case.draw(), compared=True)
    with prepared.entered():
        return Copier().tree(prepared.forward())


@dataclass
class Assertions:
    tests: dict[str, Formula]  # By their text.

    def needs(self) -> set[str]:
        return {name for test in self.tests.values() for name in wanted(test)}

    def scope(self, lineup: Lineup, result: Result) -> Scope:
        found = dict(result.metrics)
        if "expected" in self.needs():
            with contextlib.suppress(*FAILURES):
                found["expected"] = sample_output(lineup, lineup.baseline)
        if self.needs() & {"output", "model", *lineup.case.draw().inputs}:
            found["output"] = sample_output(lineup, result.variant)
        return lineup.scope(result.variant) | found

    def apply(self, lineup: Lineup, result: Result) -> None:
        scope = self.scope(lineup, result)
        for text, test in self.tests.items():
            if missing := [need for need in wanted(test) if need not in scope]:
                # The baseline has no ratio to itself, so such an assertion is for the others.
                is_ratio = all(need.startswith(RATIO_METRICS) for need in missing)
                is_excused = is_ratio and result.variant == lineup.baseline
                if result.status == Status.PASS and not is_excused:
                    result.mark(Status.INCONCLUSIVE, f"assert {text}: there is no {missing[0]}")
                continue
            try:
                held = bool(evaluate(test, scope))
            except FAILURES as error:
                result.mark(Status.ERROR, f"assert {text}: {explain(error)}")
                return
            if not held:
                shown = [f"{k} is {scope[k]!r:.200}" for k in wanted(test) if k in result.metrics]
                result.mark(Status.FAIL, "; ".join([f"assert {text} does not hold", *shown]))
                return

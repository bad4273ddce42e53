"""The `assert` option of a check."""

import contextlib
import re
from dataclasses import dataclass

import torch

from ..core.draw import Draw
from ..core.errors import FAILURES, Refusal, explain
from ..core.lineup import Lineup
from ..core.results import NEEDS_A_RIVAL, Result, Status, is_score
from ..core.scope import Formula, Scope, evaluate, wanted
from ..values.copying import Copier

RATIO_METRICS = "speedup|_ratio$|^(verdict|p_value|checked)$"


def sample_output(lineup: Lineup, name: str, draw: Draw) -> object:
    """Also leaves the variant's model and inputs as one call does."""
    prepared = lineup.prepared(name)
    prepared.start(draw, compared=True)
    with prepared.entered():
        return Copier().tree(prepared.forward())


def briefly(value: object) -> str:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    if is_score(value):
        return ", ".join(f"{key} {number:.6g}" for key, number in value.items())
    return f"{value:.6g}" if isinstance(value, float) else f"{' '.join(repr(value).split()):.200}"


@dataclass
class Assertions:
    tests: dict[str, Formula]  # By their text.

    def needs(self) -> set[str]:
        return {name for test in self.tests.values() for name in wanted(test)}

    def about(self, names: set[str]) -> "Assertions":
        return Assertions({k: test for k, test in self.tests.items() if names & set(wanted(test))})

    def without(self, names: set[str]) -> "Assertions":
        taking = self.about(names).tests
        return Assertions({k: test for k, test in self.tests.items() if k not in taking})

    def is_for_others(self, lineup: Lineup, result: Result) -> bool:
        """The baseline has no ratio to itself, so an assertion on one must reach someone else."""
        own = lineup.prepared(lineup.baseline).variant.checks.get(result.check, {})
        return len(lineup.scenario.variants) > 1 and "asserts" not in own

    def scope(self, lineup: Lineup, result: Result, draw: Draw) -> Scope:
        found = dict(result.metrics)
        if "expected" in self.needs():
            with contextlib.suppress(*FAILURES):
                found["expected"] = sample_output(lineup, lineup.baseline, draw)
        if self.needs() & {"output", "model", *draw.inputs}:
            found["output"] = sample_output(lineup, result.variant, draw)
        return lineup.scope(result.variant) | found

    def apply(self, lineup: Lineup, result: Result, draw: Draw) -> None:
        compared: list[object] = []

        def noted(value: object) -> object:
            compared[:] = *compared[-1:], value  # The last pair is the one that decided.
            return value

        scope = {"noted": noted} | self.scope(lineup, result, draw)
        for text, test in self.tests.items():
            if missing := [need for need in wanted(test) if need not in scope]:
                is_ratio = all(re.search(RATIO_METRICS, need) for need in missing)
                is_baseline = is_ratio and result.variant == lineup.baseline
                if result.status == Status.PASS and not (
                    is_baseline and self.is_for_others(lineup, result)
                ):
                    hint = f"; {NEEDS_A_RIVAL}" if is_baseline and not result.environment else ""
                    result.mark(
                        Status.INCONCLUSIVE, f"assert {text}: there is no {missing[0]}{hint}"
                    )
                continue
            compared.clear()
            try:
                if callable(value := evaluate(test, scope)):
                    raise Refusal("it gives a function, which is always true; call it")
                held = bool(value)
            except FAILURES as error:
                result.mark(Status.ERROR, f"assert {text}: {explain(error)}")
                return
            if not held:
                # The values that it compared, or else the names that it took.
                named = [
                    k for k in wanted(test) if k in result.metrics or not (compared or k == "noted")
                ]
                shown = [f"{name} is {briefly(scope[name])}" for name in named]
                if compared:
                    shown.insert(0, f"it compared {' and '.join(map(briefly, compared))}")
                result.mark(Status.FAIL, "; ".join([f"assert {text} does not hold", *shown]))
                return

"""The `assert` option of a check."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..core.errors import FAILURES, Refusal, explain
from ..core.results import NEEDS_A_RIVAL, Result, Status, is_score
from ..core.scope import Formula, Scope, evaluate, wanted

RATIO_METRICS = "speedup|_ratio$|^(verdict|p_value|checked)$"


def briefly(value: object) -> str:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    if is_score(value):
        return ", ".join(f"{key} {number:.6g}" for key, number in value.items())
    return f"{value:.6g}" if isinstance(value, float) else f"{' '.join(repr(value).split()):.200}"


def truth_of(value: object) -> bool:
    """These would be true whatever the work did."""
    if callable(value):
        raise Refusal("it gives a function, which is always true; call it")
    if isinstance(value, (tuple, Iterator)):
        raise Refusal("it gives several values, which are always true; use all() or `and`")
    if isinstance(value, float) or (isinstance(value, torch.Tensor) and value.is_floating_point()):
        raise Refusal(f"it gives a number, {briefly(value)}; compare that with a limit")
    return bool(value)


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

    def names(self) -> list[str]:
        return [f"assert {text}" for text in self.tests]

    def hold(self, scope: Scope) -> bool:
        self.apply(result := Result("", "", ""), scope, False, False)
        return result.status == Status.PASS

    def apply(self, result: Result, scope: Scope, has_no_ratio: bool, is_excused: bool) -> None:
        compared: list[object] = []

        def noted(value: object) -> object:
            compared[:] = *compared[-1:], value  # The last pair is the one that decided.
            return value

        scope = {"noted": noted} | scope
        for text, test in self.tests.items():
            if missing := [need for need in wanted(test) if need not in scope]:
                is_ratio = has_no_ratio and all(re.search(RATIO_METRICS, need) for need in missing)
                if result.status == Status.PASS and not (is_ratio and is_excused):
                    hint = f"; {NEEDS_A_RIVAL}" if is_ratio and not result.environment else ""
                    told = f"assert {text}: there is no {missing[0]}{hint}"
                    result.mark(Status.INCONCLUSIVE, told)
                continue
            if (name := f"assert {text}") not in result.covered.demands:
                result.covered.demands.append(name)
            compared.clear()
            try:
                held = truth_of(evaluate(test, scope))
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

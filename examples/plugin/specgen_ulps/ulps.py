"""The ulps check: an output's error in units of the last place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from specgen.plugin import Check, Coverage, Defect, Lineup, Result, Role, Status, tensors_in


def ulps_between(actual: torch.Tensor | None, expected: torch.Tensor) -> float:
    if actual is None or actual.shape != expected.shape:
        return torch.inf
    step = 1
    if expected.is_floating_point():
        step = expected.abs().nextafter(expected.new_tensor(torch.inf)) - expected.abs()
    apart = (actual.double() - expected.double()).abs() / step
    return float(apart.nan_to_num(torch.inf).max()) if apart.numel() else 0


@dataclass
class Ulps(Check):
    name, role = "ulps", Role.PROOF
    covers = Defect.VALUE, Defect.CACHED_RESULT
    crosses = True
    nothing_to_do = "there is no other variant to hold against the baseline"
    most: int = 4
    trials: int = 8

    def fill(self, lineup: Lineup, result: Result) -> None:
        worst, expected = 0.0, {}
        for trial in range(self.trials):
            draw = lineup.case.draw(trial)
            expected = tensors_in(lineup.sample_output(lineup.baseline, draw), "output")
            actual = tensors_in(lineup.sample_output(result.variant, draw), "output")
            worst = max([worst, *(ulps_between(actual.get(k), v) for k, v in expected.items())])
        result.metrics, result.summary = {"ulps": worst}, f"{worst:.3g} ulps"
        result.covered = Coverage(list(expected), trials=self.trials, values=True)
        if worst > self.most:
            result.mark(Status.FAIL, f"it is {worst:.3g} ulps off, and may be {self.most}")

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in lineup.names[1:]:
            yield lineup.attempt(name, self, self.name, partial(self.fill, lineup))

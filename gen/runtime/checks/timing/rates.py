"""Operations, bytes and items a second."""

from dataclasses import dataclass
from typing import cast

from ...core.errors import Refusal
from ...core.lineup import Lineup
from ...core.results import Result
from ...core.scope import Formula, evaluate
from .check import TimingOption
from .metrics import TimingMetrics

RATE_UNITS = {"flops": "FLOP/s", "bytes": "B/s", "items": "items/s"}


def count_flops(lineup: Lineup, name: str, phase: str) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    # A referee is eager: the counter cannot see into what a backend compiled.
    prepared = lineup.prepare(name, lineup.case.settings(name))
    prepared.start(lineup.case.draw(), backward="backward" in phase)
    with prepared.entered():
        work = prepared.work(phase)
        args = work.arguments()
        with FlopCounterMode(display=False) as counter:
            work.call(*args)
    return int(counter.get_total_flops())


@dataclass
class Amount(TimingOption):
    """Of one call, for a rate."""

    given: float | str | Formula

    def describe(self, lineup: Lineup, key: str, result: Result) -> None:
        amount = evaluate(self.given, lineup.scope(result.variant))
        if amount == "auto":
            if not (amount := count_flops(lineup, result.variant, result.part)):
                result.summary += ", no operator that the FLOP counter knows"
                return
        if amount is None:
            return
        if not amount > 0:
            raise Refusal(f"{key} must be above 0, not {amount}")
        rate = float(amount) / cast(TimingMetrics, result.metrics)["seconds"]
        result.metrics = {**result.metrics, key: float(amount), f"{key}_per_second": rate}
        power = sum(rate >= 999.5 * 1000**step for step in range(5))
        unit = " kMGTP"[power].strip() + RATE_UNITS[key]
        result.summary += f", {rate / 1000**power:.3g} {unit}"

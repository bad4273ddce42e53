"""Operations, bytes and items a second."""

from dataclasses import dataclass
from typing import cast

from ...core.errors import Refusal
from ...core.lineup import Lineup
from ...core.results import Result
from ...core.scope import Formula, evaluate
from .amounts import count_bytes, count_flops
from .check import Timing, TimingOption
from .metrics import TimingMetrics

RATE_UNITS = {"flops": "FLOP/s", "bytes": "B/s", "items": "items/s"}


def format_rate(rate: float, key: str) -> str:
    power = sum(rate >= 999.5 * 1000**step for step in range(5))
    return f"{rate / 1000**power:.3g} {' kMGTP'[power].strip()}{RATE_UNITS[key]}"


@dataclass
class Amount(TimingOption):
    """Of one call, for a rate."""

    given: float | str | Formula

    def describe(self, lineup: Lineup, key: str, result: Result) -> None:
        amount = evaluate(self.given, lineup.scope(result.variant))
        if amount == "auto":
            count = count_flops if key == "flops" else count_bytes
            if not (amount := count(lineup, result.variant, result.part)):
                if key == "flops" and not getattr(lineup.scenario.find(Timing), "roofline", None):
                    result.summary += ", no operator that the FLOP counter knows"
                return
        if amount is None:
            return
        if not amount > 0:
            raise Refusal(f"{key} must be above 0, not {amount}")
        rate = float(amount) / cast(TimingMetrics, result.metrics)["seconds"]
        result.metrics = {**result.metrics, key: float(amount), f"{key}_per_second": rate}
        result.summary += f", {format_rate(rate, key)}"

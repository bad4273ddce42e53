"""Operations, bytes and items a second."""

from ..core.lineup import Lineup
from ..core.results import Result
from ..core.scope import Refusal

RATE_UNITS = {"flops": "FLOP/s", "bytes": "B/s", "items": "items/s"}


def count_flops(lineup: Lineup, name: str, phase: str) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    # A referee is eager: the counter cannot see into what a backend compiled.
    prepared = lineup.prepare(name, {})
    prepared.start(lineup.draw(), with_backward="backward" in phase)
    with prepared.entered():
        work = prepared.work(phase)
        args = work.arguments()
        with FlopCounterMode(display=False) as counter:
            work.call(*args)
    return int(counter.get_total_flops())


def add_rates(lineup: Lineup, result: Result) -> None:
    options = lineup.options("timing", result.variant)
    for kind, unit in RATE_UNITS.items():
        amount = options.get(kind)
        if amount == "auto":
            amount = count_flops(lineup, result.variant, result.part) or None
            result.summary += (
                "" if amount else ", no operator that the FLOP counter knows"
            )
        if amount is None:
            continue
        if not amount > 0:
            raise Refusal(f"{kind} must be above 0, not {amount}")
        rate = float(amount) / result.metrics["seconds"]
        result.metrics |= {kind: float(amount), f"{kind}_per_second": rate}
        power = sum(rate >= 999.5 * 1000**step for step in range(5))
        result.summary += f", {rate / 1000**power:.3g} {' kMGTP'[power].strip()}{unit}"

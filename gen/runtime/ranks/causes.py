"""In words: which ranks have a wrong value, and which of the usual mistakes it looks like."""

from typing import Any, NamedTuple

import torch

from ..values.kinds import identical, is_plain
from .holdings import spelled_window
from .ledger import named_ranks
from .share import Window

CLOSE = 0.1  # A cause fits if it leaves no more than this share of the error.


class RankValue(NamedTuple):
    whole: Any
    window: Window  # The rank's own part of it.


def gap_between(actual: torch.Tensor, expected: torch.Tensor) -> float:
    wide = torch.cdouble if actual.is_complex() or expected.is_complex() else torch.double
    return float((actual.to(wide) - expected.to(wide)).abs().nan_to_num(1e150, 1e150).norm())


def cause_among(expected: torch.Tensor, copies: list[torch.Tensor], sizes: list[int]) -> str:
    """Of the copies of one shard."""
    error, total = max(gap_between(one, expected) for one in copies), sum(copies[1:], copies[0])
    guesses: dict[str, torch.Tensor] = {}
    if max(gap_between(one, copies[0]) for one in copies) <= CLOSE * error:
        for size in sizes:
            off = "the baseline's, which is off by the number of ranks"
            guesses[f"it is {size} times {off}, as a sum for a mean"] = copies[0] / size
            guesses[f"it is 1/{size} of {off}, as a mean for a sum"] = copies[0] * size
        usual = ""
    else:
        guesses["each has a partial sum: they add up to the baseline's, with no all-reduce"] = total
        guesses["the replicas differ, and their mean is the baseline's: nothing averages them"] = (
            total / len(copies)
        )
        usual = "the replicas have drifted apart"
    fitting = (k for k, one in guesses.items() if gap_between(one, expected) <= CLOSE * error)
    return next(fitting, usual)


def usual_causes(expected: Any, found: dict[int, RankValue], sizes: list[int]) -> list[str]:
    def is_like(value: object) -> bool:
        return torch.is_tensor(value) and is_plain(value) and value.shape == expected.shape

    if not (torch.is_tensor(expected) and all(is_like(one.whole) for one in found.values())):
        wrong = [rank for rank, one in found.items() if not identical(one.whole, expected)]
        return [f"on {named_ranks(wrong)}"] if wrong else []
    gaps = {k: gap_between(whole[window], expected[window]) for k, (whole, window) in found.items()}
    worst = max(gaps, key=gaps.__getitem__)
    wrong, window = [k for k in gaps if gaps[k] >= CLOSE * gaps[worst]], found[worst].window
    where = f"on {named_ranks(wrong)}"
    if shard := spelled_window(window, tuple(expected.shape)):
        where += f", in {'its' if len(wrong) == 1 else f'rank {worst} most, in its'} shard {shard}"
    copies = [one.whole[window] for one in found.values() if one.window == window]
    return [where.replace(", in rank", ", on rank"), cause_among(expected[window], copies, sizes)]

"""In words: which ranks have a wrong value, and which of the usual mistakes it looks like."""

from typing import Any

import torch

from ..values.kinds import identical, is_plain
from .holdings import spelled_window
from .ledger import named_ranks
from .shards import as_vector
from .share import Window

CLOSE = 0.1  # A cause fits if it leaves no more than this share of the error.
RankValue = tuple[Any, Window]  # With the rank's own part of it.


def cause_among(expected: torch.Tensor, copies: torch.Tensor, sizes: list[int]) -> str:
    """Each row is a copy of one shard. Ranks that have the same count once."""
    copies, count = copies.unique(dim=0), max(1, int(expected.count_nonzero()))
    errors = (copies - expected).norm(dim=1)
    slack = errors.max() * CLOSE ** max(1, 4 / count)  # A few numbers fit a guess by chance.
    if (copies - copies[0]).norm(dim=1).max() > CLOSE * errors.max():
        if errors.min() > slack and copies.sum(0).dist(expected) <= slack:
            return "each has a partial sum: they add up to the baseline's, with no all-reduce"
        if copies.mean(0).dist(expected) <= slack:
            return "the replicas differ, and their mean is the baseline's: nothing averages them"
        return "the replicas have drifted apart"
    own, off = copies[0], "the baseline's, which is off by the number of ranks"
    for size in sizes:
        if own.dist(expected * size) <= slack * CLOSE:
            return f"it is {size} times {off}, as a sum for a mean"
        if own.dist(expected / size) <= slack * CLOSE:
            return f"it is 1/{size} of {off}, as a mean for a sum"
    scale = own.dot(expected) / expected.dot(expected)
    is_scaled = count > 4 and own.dist(expected * scale) <= min(slack, CLOSE * own.norm())
    return f"it is {scale:.3g} times the baseline's" if is_scaled else ""


def usual_causes(expected: Any, found: dict[int, RankValue], sizes: list[int]) -> list[str]:
    def is_like(value: object) -> bool:
        return torch.is_tensor(value) and is_plain(value) and value.shape == expected.shape

    if not (torch.is_tensor(expected) and all(is_like(one) for one, _ in found.values())):
        wrong = [rank for rank, (one, _) in found.items() if not identical(one, expected)]
        return [f"on {named_ranks(wrong)}"] if wrong else []
    shards = {k: (as_vector(v[at]), as_vector(expected[at])) for k, (v, at) in found.items()}
    gaps = {rank: float(torch.dist(*pair)) for rank, pair in shards.items()}
    if not gaps[worst := max(gaps, key=gaps.__getitem__)]:
        return []
    wrong, window = [k for k in gaps if gaps[k] >= CLOSE * gaps[worst]], found[worst][1]
    where = f"on {named_ranks(wrong)}"
    if shard := spelled_window(window, tuple(expected.shape)):
        where += f"{f', most on rank {worst}' if len(wrong) > 1 else ''}, in its shard {shard}"
    copies = torch.stack([shards[k][0] for k in found if found[k][1] == window])
    # What one rank alone holds, as a pipeline's stage, is not summed over ranks.
    return [where, cause_among(shards[worst][1], copies, sizes if len(found) > 1 else [])]

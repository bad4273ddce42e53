"""Whether two sides' first values differ by chance, as when layers are built in another order."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from ..checks.equivalence.noise import OperatorWatch
from ..core.devices import saved_random_state
from ..core.results import Status
from ..judge.evidence import Rule
from ..judge.verdict import judge_plainly
from ..values.kinds import identical, is_plain

SURE_SIGMAS = 6  # So that no one of a large model's thousands of tensors reaches it by chance.
MOST_LOOKED_AT = 2**20  # Elements.


class OtherChance(OperatorWatch):
    """Draws each random tensor twice, which gives other values even where code sets its seed."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            func(*args, **kwargs or {})
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def by_other_chance() -> Iterator[None]:
    restore = saved_random_state()
    try:
        with OtherChance().watching():  # type: ignore[no-untyped-call]
            yield
    finally:
        restore()


def is_within_rounding(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    sides = ({"": one.detach().cpu()} for one in (theirs, ours))
    return judge_plainly(next(sides), next(sides), Rule(equal_nan=True)).status != Status.FAIL


def some_of(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach() if is_plain(tensor) else tensor.detach().dequantize().to_dense()
    flat = tensor.flatten()[:: 2 * (tensor.numel() // MOST_LOOKED_AT) + 1].cpu()
    return (flat.real if flat.is_complex() else flat).double().nan_to_num(0, 0, 0)


def likeness_of(one: torch.Tensor, other: torch.Tensor) -> float:
    """Fisher's z of their correlation."""
    found = float(torch.corrcoef(torch.stack([one, other]))[0, 1].nan_to_num())
    return math.atanh(min(abs(found), 1 - 1e-12))


def is_by_chance(ours: torch.Tensor, theirs: torch.Tensor, again: torch.Tensor) -> bool:
    """Whether theirs could be one more draw, as `again` is, of what gave ours."""
    if identical(ours, again) or ours.shape != again.shape:
        return False
    a, b, c = map(some_of, (ours, theirs, again))
    count = len(a)
    if count > 1 and b.min() == b.max() and a.min() != a.max():
        return False
    # What was made otherwise from the same random numbers still follows them.
    if count > 3 and likeness_of(a, b) - likeness_of(a, c) > SURE_SIGMAS * (2 / (count - 3)) ** 0.5:
        return False
    both = torch.stack([a, b])
    both = both - both.mean()
    for feature in (both, both.abs(), both**2, both**4):
        gap = (feature[0].mean() - feature[1].mean()).abs()
        if gap > SURE_SIGMAS * feature.std(correction=0) * (2 / count) ** 0.5:
            return False
    return True


def outline_of(tensor: torch.Tensor) -> str:
    values = some_of(tensor)
    if values.min() == values.max():
        return f"all {values[0]:.6g}"
    return f"{values.mean():.4g} +- {values.std(correction=0):.4g}"

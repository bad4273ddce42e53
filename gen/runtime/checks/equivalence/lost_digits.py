"""Finding the operator at which a lower precision loses a result."""

import collections
import contextlib
from typing import Any

import torch

from ...core.errors import FAILURES
from ...core.results import Status
from ...core.sites import Site, callers
from ...judge.elements import CHUNK, Elements
from ...judge.evidence import GROSS_POWER, MOST
from ...judge.tensors import BY_ROUNDING, share_lost
from ...judge.verdict import Verdict
from ...values.signatures import operator_name, tensors_among
from .comparison import Comparison
from .noise import OperatorWatch, can_move
from .referee import Referee


class Samples(OperatorWatch):
    """Of each operator's result, by what finds it again in a run that has other casts."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: dict[tuple[str, Site, torch.Size, int], torch.Tensor] = {}
        self.calls: collections.Counter[object] = collections.Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, name = func(*args, **kwargs or {}), operator_name(func)
        for made in filter(can_move, tensors_among(output)[:1]):
            if not (func.is_view or name == "_to_copy" or "empty" in name):
                self.calls[key := (name, Site("", *callers()[0]), made.shape)] += 1
                step = 2 * (16 * made.numel() // CHUNK) + 1
                self.found[(*key, self.calls[key])] = made.flatten()[::step].cpu().clone()
        return output


def where_it_is_lost(referee: Referee, lost: float) -> str | None:
    """The first operator whose result has half of the error that the end has."""
    reference, runs = referee.reference, (Samples(), Samples())
    with contextlib.suppress(*FAILURES):
        for settings, run in zip((reference.settings, referee.rough_settings), runs, strict=True):
            reference.watched(reference.lineup.prepare(reference.name, settings), run.watching)
        for (name, site, *rest), rough in runs[1].found.items():
            if (fine := runs[0].found.get((name, site, *rest))) is None:  # type: ignore[arg-type]
                continue
            overflows = bool((fine.isfinite() & ~rough.isfinite()).any())
            if overflows or share_lost(Elements(fine, rough))[0] > MOST * min(lost, 1):
                return f"it is first lost in {name}" + (
                    f", at {site.source}" if site.number else ""
                )
    return None


def blame_precision(comparison: Comparison, found: Verdict) -> Verdict:
    """A variant chose its precision, so what that loses is its own fault."""
    if not (found.lost and comparison.referee.rough_settings):
        return found
    told = str(found.reason).replace(BY_ROUNDING, " at this precision")
    is_lost = found.lost > comparison.rule.rounding**GROSS_POWER and not comparison.rule.has_kinks
    # An update is lost where it is added to its weight, whose own digits do not show that.
    place = None if comparison.is_of_updates else where_it_is_lost(comparison.referee, found.lost)
    return found.mark(
        Status.FAIL if is_lost else found.status, f"{told}; {place}" if place else told
    )

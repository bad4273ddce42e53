"""How far rounding can move each element, and how far a result is off by that measure."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .elements import Elements, typical_of
from .evidence import GROSS_POWER, OF_A_ROUNDING, rounding_of


class ErrorScore(NamedTuple):
    """Of errors, each in its element's yardstick."""

    worst: float
    rms: float
    lean: float  # Their mean, away from zero: rounding goes both ways, and a wrong factor does not.

    def is_within(self, limits: "ErrorScore") -> bool:
        return all(abs(own) <= limit for own, limit in zip(self, limits, strict=True))


MOST_ERROR = ErrorScore(worst=6, rms=1.45, lean=0.5)
# How many times as far off as the most outlying run a result may be.
BEYOND_RUNS = ErrorScore(worst=1.4, rms=2, lean=2)
COMMON = 0.95  # A variant's own error excuses no more than this share of its elements show.
LESS_STABLE = 4  # How many times as far as the baseline rounding may move a variant.


def tolerance_of(dtype: torch.dtype | None) -> float:
    """For one element, where nothing is measured."""
    return MOST_ERROR.worst * rounding_of(dtype)


def score_of_chunk(errors: torch.Tensor, away: torch.Tensor) -> torch.Tensor:
    sizes = errors.abs()
    return torch.stack([sizes.amax(-1), sizes.square().sum(-1), (errors @ away).real], -1)


def joined_scores(chunks: list[torch.Tensor], count: int) -> ErrorScore:
    """If each has several rows, the largest of them."""
    found = torch.stack(chunks).view(len(chunks), -1, 3).nan_to_num(math.inf, math.inf)
    _, squares, lean = (found.sum(0).abs().amax(0) / count).tolist()
    return ErrorScore(float(found[..., 0].max()), math.sqrt(squares), lean)


@dataclass
class Yardstick:
    """For each element, the spread of the runs plus their typical spread; at least one rounding."""

    pair: Elements
    rounding: float
    least: float  # What any element may be off by.
    centre: torch.Tensor
    runs: Sequence[torch.Tensor] = ()
    own_runs: Sequence[torch.Tensor] = ()
    own_exact: torch.Tensor | None = None
    exact: torch.Tensor | None = None
    is_harsh: bool = False  # Then each element may move as far as any.
    has_kinks: bool = False  # Then few runs may cross one.

    def __post_init__(self) -> None:
        own = [*self.own_runs, *([] if self.own_exact is None else [self.own_exact])]
        self.measured = [self.centre, *self.runs, *own] if self.runs else []
        b, _, centre, *runs = self.pair.where_apart(self.centre, *self.runs)
        self.typical = typical_of(b.abs()) or self.pair.smallest()
        moves = self.moves(centre, runs) if runs else b[None, :0]
        spread = moves.abs().amax(0) if self.is_harsh and self.has_kinks else self.spread(moves)
        # Zeros count: in a staircase, the few elements that rounding moves go a whole step.
        self.floor = float(spread.max() if self.is_harsh else spread.median()) if len(spread) else 0
        if runs and len(b) and self.exact is not None:  # Runs see little of work outside torch.
            errors = (self.pair.where_apart(self.exact)[2] - b).abs().nan_to_num(0, 0)
            self.floor = max(self.floor, float(errors.median()))

    @staticmethod
    def moves(centre: torch.Tensor, runs: list[torch.Tensor]) -> torch.Tensor:
        """A run that overflows tells nothing of how far rounding goes."""
        return (torch.stack(runs) - centre).nan_to_num(0, 0, 0)

    @staticmethod
    def spread(moves: torch.Tensor) -> torch.Tensor:
        return moves.abs().square().mean(0).sqrt()

    def plain(self, b: torch.Tensor) -> torch.Tensor:
        return b.abs().add_(self.typical).mul_(OF_A_ROUNDING * self.rounding).add_(self.least)

    def scale(self, b: torch.Tensor, v: torch.Tensor, *measured: torch.Tensor) -> torch.Tensor:
        if not measured:
            return self.plain(b)
        centre, *own = measured
        runs, own = own[: len(self.runs)], own[len(self.runs) :]
        found = self.widened(b, self.spread(self.moves(centre, runs)))
        if not own:
            return found
        most, spread = LESS_STABLE * found, torch.zeros_like(found)
        if self.is_harsh:
            gross = (b.abs() + self.typical) * self.rounding**GROSS_POWER
            most = most.maximum(gross / MOST_ERROR.worst)
        if self.own_exact is not None:  # A sum of equal terms errs to one side, as no run does.
            shares = self.spread(self.moves(own.pop(), [v])) / found
            common = shares.kthvalue(math.ceil(COMMON * len(shares))).values
            spread = found * shares.minimum(common) / MOST_ERROR.lean
        if own:
            spread = spread.maximum(self.spread(self.moves(torch.stack(own).mean(0), own)))
        return found.maximum(spread.minimum(most))

    def widened(self, b: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return self.plain(b).maximum(spread.hypot(spread.new_tensor(self.floor)))

    def errors(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """In chunks, each with the baseline's. All between that and the exact value is right."""
        exact = [] if self.exact is None else [self.exact]
        for b, v, *others in self.pair.chunks(*self.measured, *exact):
            error = v - b
            if exact:
                gap = (others.pop() - b).nan_to_num(0, 0, 0)
                error -= gap * (error / gap).real.nan_to_num(0).clamp(0, 1)
            yield error / self.scale(b, v, *others), b

    def score(self, gives_up_at: float = math.inf) -> ErrorScore:
        found = []
        for errors, b in self.errors():
            found.append(score_of_chunk(errors, b.sgn().conj()))
            if found[-1][0] > gives_up_at:
                break
        return joined_scores(found, len(self.pair.b))

    @functools.cached_property
    def of_zeros(self) -> ErrorScore:
        """The score of an error as large as the tensor."""
        b, *others = self.pair.sample(*self.measured)
        return joined_scores([score_of_chunk(b / self.scale(b, *others), b.sgn().conj())], len(b))

    def usual_limits(self) -> ErrorScore:
        """The mean of a few errors is as chancy as one error."""
        count = len(self.pair.b)
        worst, rms, lean = (
            math.hypot(limit, MOST_ERROR.worst / math.sqrt(count)) for limit in MOST_ERROR
        )
        # A rounded factor is common to all elements, and those of a row share a few more.
        rows = count / max(self.pair.shape[-1:], default=1)
        shared = (
            (1 + BEYOND_RUNS.lean / math.sqrt(max(rows, 1))) * self.rounding * self.of_zeros.lean
        )
        return ErrorScore(worst, max(rms, shared), max(lean, shared))

    def limits_of_runs(self) -> ErrorScore:
        """Each run is an honest variant, and is scored by the others' spread.

        That tells how far rounding goes where it moves all elements together, or few by much.
        """
        found, usual = [], self.usual_limits()
        if len(self.runs) < 2:
            return usual
        for b, _, centre, *runs in self.pair.chunks(self.centre, *self.runs):
            squares = (moves := self.moves(centre, runs)).abs().square()
            others = ((squares.sum(0) - squares) / (len(runs) - 1)).sqrt()
            found.append(score_of_chunk(moves / self.widened(b, others), b.sgn().conj()))
        furthest = joined_scores(found, len(self.pair.b))
        return ErrorScore(
            *(max(u, f * k) for u, f, k in zip(usual, furthest, BEYOND_RUNS, strict=True))
        )

    def resolution(self, limits: ErrorScore) -> float:
        """The smallest relative error of all elements that exceeds these."""
        pairs = zip(limits, self.of_zeros, strict=True)
        return min(limit / score if score else math.inf for limit, score in pairs)

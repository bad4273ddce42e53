"""Whether a difference on a harsh input tells nothing of the variant.

On such inputs a baseline can be exact by luck, as on a constant row, so its own error is no
yardstick. What counts is how far the exact result moves when the inputs move by a rounding.
"""

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ...core.draw import Draw
from ...core.errors import FAILURES
from ...core.settings import Settings, dtype_of
from ...values.kinds import is_plain
from ...values.trees import Leaves
from ..equivalence.comparison import MOSTLY_ERROR, Verdict
from ..equivalence.elements import Elements
from ..equivalence.judge import Judge
from ..equivalence.observation import Observation
from ..equivalence.pairing import pair_values
from ..equivalence.reference import Reference
from ..equivalence.tolerance import HALF, ROUNDING, rounding_of, scale_floor

JITTER_SLACK = 3
# The multiples of a jitter in each attempt. Larger ones cross near ties that a rounded sum can cross.
JITTERS = ((1, 1, 1), (3, 3, 3), (6, 6, 6))
OFF_ZERO = 1e-12  # Crosses a kink at zero, and is lost in all else.
UNDERFLOW = 1e-36
USUAL_SPREAD = 4  # From a median to the largest of normal values.


def jittered(draw: Draw, dtype: torch.dtype | None, size: float, seed: int) -> Draw:
    """From the values that `dtype` leaves. Unlike a nudge, it parts ties and moves zeros."""
    generator = torch.Generator().manual_seed(seed)

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        if not (is_plain(tensor) and tensor.is_floating_point() and tensor.element_size() > 1):
            return tensor
        x = tensor.detach().to(dtype)
        noise = torch.randn(x.shape, generator=generator, dtype=torch.double)
        made = x + noise * size * (x.abs().nan_to_num(0, 0).double() + OFF_ZERO)
        return made.to(tensor.dtype).requires_grad_(tensor.requires_grad)

    return replace(draw, inputs=tree_map_only(torch.Tensor, moved, draw.inputs))


def usual_size(tensor: torch.Tensor) -> float:
    """Among the larger of its values, but for a mask's."""
    pair = Elements(tensor, tensor)
    return USUAL_SPREAD * scale_floor(pair, pair.sample()[0].abs())


def as_wide(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value)
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    return tensor.flatten().to(torch.cdouble if tensor.is_complex() else torch.double)


def is_covered(errors: torch.Tensor, moves: torch.Tensor) -> bool:
    """Rank by rank, as one run may by chance leave any one element where it was."""
    errors = errors[errors > 0].sort(descending=True).values
    largest = moves.nan_to_num(0, 0).sort(descending=True).values
    return bool((errors <= JITTER_SLACK * largest[torch.arange(len(errors)) // 2]).all())


@dataclass
class Excuse:
    judge: Judge
    seen: Observation
    found: Verdict
    usual: dict[str, float]  # Sizes on the spec's own inputs, where results may now be far smaller.
    has_ties: bool  # Whether the probe made values equal, where a jump is no rounding's doing.

    def __post_init__(self) -> None:
        judge = self.judge
        self.pair = pair_values(judge.part, judge.reference.observed(), self.seen, judge.sides)
        if judge.part == "gradients":
            self.pair = self.pair.with_zeros()
        dtypes = [getattr(self.pair.actual.get(path), "dtype", None) for path in self.found.wrong]
        self.rounding = max(judge.rule.rounding, *map(rounding_of, dtypes), ROUNDING[torch.float])
        self.jitter = self.rounding / (4 if self.rounding >= HALF else 10)
        self.attempts: list[dict[str, torch.Tensor]] = []
        self.held: list[Observation] = []

    def run(self, settings: Settings | None, size: float = 0, seed: int = 0) -> Leaves:
        old = self.judge.reference
        draw = jittered(old.draw, dtype_of(old.settings.dtype), size, seed)
        self.held.append(Reference(old.lineup, old.name, old.trial, draw).observed(settings))
        return self.judge.view(self.held[-1])

    def opinion(self, settings: Settings | None) -> Leaves:
        seen = self.judge.reference.opinion(settings)
        return {} if isinstance(seen, str) else self.judge.view(seen)

    @functools.cached_property
    def exact(self) -> Leaves:
        return self.opinion(self.judge.reference.in_float64(self.judge.sides.variant))

    def moves(self, attempt: int) -> dict[str, torch.Tensor]:
        """The furthest that each element went, in this attempt and those before it."""
        if attempt < len(self.attempts):
            return self.attempts[attempt]
        wide = self.judge.reference.in_float64(self.judge.sides.variant)
        settings = replace(wide, dtype=None) if self.exact else None
        centre, moves = self.run(settings), dict(self.attempts[-1] if self.attempts else {})
        # At a kink any gradient between those of its sides is right, and 16 bits make ties of their own.
        has_gradients = self.judge.part == "gradients" or self.judge.sides.variant.trains
        counts_jumps = has_gradients or self.rounding >= HALF or not self.has_ties
        for seed, times in enumerate(JITTERS[attempt], start=attempt * len(JITTERS[0])):
            runs = [
                centre,
                *(self.run(settings, way * self.jitter, seed) for way in (times, -times)),
            ]
            for path in self.found.wrong:
                middle, up, down = (as_wide(run[path]) for run in runs)
                slope, jump = (up - down).abs() / 2, (up + down - 2 * middle).abs()
                moved = (
                    slope / times + jump if counts_jumps else (slope - jump).clamp(min=0) / times
                )
                moved = moved.nan_to_num(0, 0)
                moves[path] = moved.maximum(moves.get(path, moved))
        self.attempts.append(moves)
        return moves

    def is_unsound(self, path: str) -> bool:
        """Whether the baseline is mostly error here, or overflows at the variant's precision."""
        expected = as_wide(self.pair.expected[path])
        for run in (self.exact, self.opinion(self.judge.rough_settings)):
            if path in run and (other := as_wide(run[path])).shape == expected.shape:
                if (other.isfinite() != expected.isfinite()).any():
                    return True
        exact = as_wide(self.exact.get(path, expected))
        return bool(
            (expected - exact).nan_to_num().norm() > MOSTLY_ERROR * exact.nan_to_num().norm()
        )

    def is_rounding(self, path: str) -> bool:
        expected, rule = torch.as_tensor(self.pair.expected[path]), self.judge.rule
        b, v = as_wide(expected), as_wide(self.pair.actual[path])
        errors = (v - b).abs().minimum((v - as_wide(self.exact.get(path, b))).abs()).nan_to_num(0)
        moves = (self.moves(attempt)[path] for attempt in range(len(JITTERS)))
        if not rounding_of(expected.dtype):
            return not errors.any() or any(is_covered(errors.sign(), m.sign()) for m in moves)
        b = b.nan_to_num(0, 0, 0).abs() if not b.is_complex() else b.abs()
        allowed = self.rounding * (b + scale_floor(Elements(b, b), b[errors > 0]))
        if rule.is_given:
            allowed = (rule.atol or 0) + (rule.rtol or 0) * b
        errors -= allowed + self.rounding * self.usual.get(path, 0) + UNDERFLOW
        return not (errors > 0).any() or any(is_covered(errors, moved) for moved in moves)

    def holds(self) -> bool:
        rule = self.judge.rule
        is_exact = rule.bitwise or (rule.is_given and not (rule.rtol or rule.atol))
        if is_exact or not self.found.wrong:
            return False
        # Text and other values that are no numbers have no excuse.
        with contextlib.suppress(*FAILURES):
            return all(
                self.is_unsound(path) or (self.found.in_values and self.is_rounding(path))
                for path in self.found.wrong
            )
        return False

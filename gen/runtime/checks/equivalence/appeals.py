"""Whether a difference is no more than the baseline's own rounding, by some yardstick."""

import math
from dataclasses import dataclass, field

import torch

from .elements import Elements, Spread

# An error this many times the rounding, and the baseline's small errors, is another choice.
JUMP, LARGEST_ROUNDING = 100, 0.25
FLIPPED = 0.05  # How near to its negative a value must be, to count as the same but for its sign.
NOISE = 1e-3  # A tensor that shrinks to this share in float64 is nothing but rounding.
MORE_JUMPS = 4  # How many times the baseline's jumps a variant may have, to be in doubt only.


def is_flipped(values: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (values + b).abs() < FLIPPED * (values - b).abs()


@dataclass
class Yardstick:
    """Two runs of the baseline that rounding alone set apart, and the variant beside the first.

    Where they made another discrete choice, a sign or a tie, they tell nothing of rounding.
    """

    least: float
    theirs: Spread = field(default_factory=Spread)  # Relative, without jumps.
    ours: Spread = field(default_factory=Spread)
    ours_without_jumps: Spread = field(default_factory=Spread)
    zeros: Spread = field(default_factory=Spread)  # The error that zeros would have.
    error: Spread = field(default_factory=Spread)  # The variant's, absolute.
    size: Spread = field(default_factory=Spread)  # Of the first run.
    their_jumps: int = 0
    our_jumps: int = 0
    flips: int = 0

    def measure(
        self, pair: Elements, floor: float, first: torch.Tensor, second: torch.Tensor
    ) -> "Yardstick":
        def errors(b: torch.Tensor, *runs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            centre, other = (run.where(~is_flipped(run, b), -run) for run in runs)
            return centre, other, (scale := b.abs() + floor), (other - centre).abs() / scale

        b, _, *runs = pair.sample(first, second)
        centre, other, _, sampled = errors(b, *runs)
        sampled = sampled[((centre != 0) | (other != 0)) & sampled.isfinite()]
        usual = float(sampled.quantile(0.1, interpolation="lower")) if len(sampled) else 0
        limit = max(min(JUMP * self.least, LARGEST_ROUNDING), JUMP * usual)
        if centre.abs().max() < NOISE * b.abs().max():
            limit = math.inf
        for b, v, *runs in pair.chunks(first, second):
            centre, other, scale, theirs = errors(b, *runs)
            self.flips += int(((centre != runs[0]) & (b.abs() >= floor)).sum())
            self.error.add(error := (v - centre).abs())
            self.size.add(centre.abs())
            self.zeros.add(centre.abs() / scale)
            if (jumps := theirs > limit).any():
                nearest = error.minimum((v - other).abs()).minimum((v - b).abs())
                error, theirs = nearest.where(jumps, error), theirs.where(~jumps, 0)
                self.their_jumps += int(jumps.sum())
            self.theirs.add(theirs)
            self.ours.add(ours := error / scale)
            self.ours_without_jumps.add(ours.where(ours <= limit, 0))
            self.our_jumps += int((ours > limit).sum())
        return self

    def admits(self, slack: float) -> bool:
        return self.ours.is_within(self.theirs, slack, self.least)

    def admits_but_for_jumps(self, slack: float) -> bool:
        most = min(MORE_JUMPS * self.their_jumps, self.ours.count / 2)
        is_calm = self.ours_without_jumps.is_within(self.theirs, slack, self.least)
        return 0 < self.our_jumps <= most and is_calm

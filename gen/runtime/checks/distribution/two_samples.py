"""Whether two samples come from one distribution. Each test gives a bound on its p-value."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

FALSE_FAILURES = 1e-4  # The chance of one in a result, over both looks and all tests.
MOST_CLASSES = 1000  # An element with more values, unless they are whole, is cut into ranges.
RANGES = 24
FEWEST_TELLING = 20  # Draws of one value, below which not even all on one side tells much.
MOST_PAIRED = 64  # Elements among which ties are counted.
LAGS = (1, 2)


class Sign(NamedTuple):
    """Of a difference."""

    p_value: float  # Allowing for its being the least of its kind.
    told: str

    @property
    def is_sure(self) -> bool:
        return self.p_value <= FALSE_FAILURES / 2


def p_of_counts(ours: torch.Tensor, theirs: torch.Tensor, draws: int) -> torch.Tensor:
    """For an event in so many draws of each side. Chernoff's bound holds for rare ones too."""

    def bound(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        half = ((a + b) / 2).clamp(min=1e-9)
        return torch.xlogy(a, a / half) + torch.xlogy(b, b / half)

    ours, theirs = ours.double(), theirs.double()
    # Given their sum, either count is hypergeometric, and so is that of the opposite event.
    surprise = bound(ours, theirs) + bound(draws - ours, draws - theirs)
    return (2 * (-surprise).exp()).clamp(max=1)


def snapped(ours: torch.Tensor, theirs: torch.Tensor, rtol: float, atol: float) -> torch.Tensor:
    """A value that is theirs but for rounding becomes theirs, unless we give that one too."""
    known = theirs[~torch.isin(theirs, ours)].unique()
    if not (len(known) and (rtol or atol)):
        return ours
    above = torch.searchsorted(known, ours).clamp(max=len(known) - 1)
    near = torch.stack([known[above], known[(above - 1).clamp(min=0)]])
    nearest = near.gather(0, (near - ours).abs().argmin(0, keepdim=True))[0]
    is_near = (nearest - ours).abs() <= atol + rtol * nearest.abs()
    return nearest.where(is_near & ~torch.isin(ours, theirs), ours)


@dataclass
class SampleTests:
    """Of draws by elements, as many on each side."""

    ours: torch.Tensor
    theirs: torch.Tensor
    names: list[str]  # Of the elements.
    against: str = "the baseline"
    # Of each chi-squared test: its cells, and the draws that were not the first in theirs.
    cells: list[tuple[int, float]] = field(default_factory=list)

    def share(self, count: torch.Tensor, draws: int = 0) -> str:
        return f"{float(count) / (draws or len(self.ours)):.2%}"

    def rates(self, a: torch.Tensor, b: torch.Tensor, draws: int = 0) -> str:
        return (
            f"in {self.share(a, draws)} of the calls, and {self.against} in {self.share(b, draws)}"
        )

    def of_element(self, index: int) -> Sign:
        draws, name = len(self.ours), self.names[index]
        values, classes = torch.cat([self.ours[:, index], self.theirs[:, index]]).unique(
            return_inverse=True
        )
        a, b = (side.bincount(minlength=len(values)).double() for side in classes.split(draws))
        below_a, below_b, below = a.cumsum(0), b.cumsum(0), (a + b).cumsum(0)
        # Finer towards both ends, where a value that one side never gives shows first.
        tails = 2 ** torch.arange(4, math.log2(max(draws, 32)), 0.5)
        ranks = torch.cat(
            [tails, torch.linspace(0, 2 * draws, RANGES + 1)[1:-1], 2 * draws - tails]
        )
        cuts = torch.searchsorted(below, ranks.double().clamp(0, 2 * draws)).unique()
        common = (a + b >= FEWEST_TELLING).nonzero()[:, 0]
        ours, theirs = torch.cat([a[common], below_a[cuts]]), torch.cat([b[common], below_b[cuts]])
        least, place = p_of_counts(ours, theirs, draws).min(0)
        if place < len(common):
            told = f"{name} is {values[common[place]]:.6g}"
        else:
            told = f"{name} is at most {values[cuts[place - len(common)]]:.6g}"
        sign = Sign(float(least) * len(ours), f"{told} {self.rates(ours[place], theirs[place])}")
        # Ids have no order, and those of a large vocabulary are told apart by how they recur.
        if len(values) > MOST_CLASSES and not values.equal(values.round()):
            cell = (below - 1) // (2 * draws / RANGES)
            a, b = (cell.long().bincount(side) for side in (a, b))
        a, b = a[a + b > 1], b[a + b > 1]
        statistic, freedom = float(((a - b) ** 2 / (a + b)).sum()), len(a)
        self.cells.append((freedom, float((a + b - 1).sum())))
        apart = f"{name} has another distribution"
        spread = Sign(p_of_chi_squared(statistic, freedom), f"{apart}; for one, {sign.told}")
        best = min(sign, spread)
        return best._replace(p_value=2 * best.p_value)

    def of_pairs(self, counts: Iterable[torch.Tensor], draws: int, words: str) -> Sign:
        """Of each side's counts, by one element or by two."""
        ours, theirs = counts
        least, place = p_of_counts(ours, theirs, draws).flatten().min(0)
        row, column = divmod(int(place), ours.shape[-1]) if ours.dim() > 1 else (int(place),) * 2
        told = words.format(self.names[row], self.names[column])
        rates = self.rates(ours.flatten()[place], theirs.flatten()[place], draws)
        return Sign(float(least) * ours.numel(), f"{told} {rates}")

    def of_dependence(self) -> Iterator[Sign]:
        both, draws = torch.cat([self.ours, self.theirs]), len(self.ours)
        middle = both.median(0).values
        is_high = (both > middle) | ((both == middle) & (middle == both.amax(0)))
        high, sides = is_high.float().split(draws), (self.ours, self.theirs)
        yield self.of_pairs(
            (h.T @ h + (1 - h).T @ (1 - h) for h in high),
            draws,
            "{} and {} are both high or both low",
        )
        few = [side[:, :MOST_PAIRED] for side in sides]
        ties = (torch.stack([(s == s[:, [k]]).sum(0) for k in range(s.shape[1])]) for s in few)
        yield self.of_pairs(ties, draws, "{} equals {}")
        for lag in LAGS:
            for first in (0, lag):  # No call is in two pairs.
                calls = torch.arange(first, draws - lag)
                calls = calls[(calls - first) // lag % 2 == 0]
                for compared, verb in ((sides, "the same"), (high, "as high or low")):
                    counts = ((side[calls] == side[calls + lag]).sum(0) for side in compared)
                    yield self.of_pairs(
                        counts, len(calls), f"{{}} is {verb} as {lag} call(s) before"
                    )

    def signs(self) -> list[Sign]:
        """One of each family, which together may err as often as one."""
        own = min(self.of_element(index) for index in range(len(self.names)))
        joint = list(self.of_dependence())
        return [
            own._replace(p_value=own.p_value * len(self.names)),
            min(joint)._replace(p_value=min(joint).p_value * len(joint)),
        ]

    def resolution(self, chance: float) -> float:
        """The total variation, over an element's classes or ranges, that is missed once in twenty."""
        surprise = -math.log(chance / len(self.names) / 2)

        def missed(freedom: int, repeats: float) -> float:
            limit = 2 * math.sqrt(freedom * surprise) + 2 * surprise  # Beyond the statistic's mean.
            needed = limit + 1.65 * math.sqrt(2 * freedom + 4 * limit)
            return math.sqrt(needed / max(repeats, needed))

        return max(missed(*cells) for cells in self.cells)


def p_of_chi_squared(statistic: float, freedom: int) -> float:
    halves = torch.tensor([freedom / 2, statistic / 2], dtype=torch.double)
    return float(torch.special.gammaincc(*halves)) if freedom else 1.0


def sign_in_means(
    ours: torch.Tensor, theirs: torch.Tensor, draws: int, slack: torch.Tensor
) -> tuple[float, int]:
    """From sums and sums of squares: the p-value of the element that differs most, and which."""
    mean = (ours[0] + theirs[0]) / (2 * draws)
    variance = ((ours[1] + theirs[1]) / (2 * draws) - mean**2).clamp(min=0)
    gap = ((ours[0] - theirs[0]).abs() / draws - slack).clamp(min=0)
    score, place = (gap**2 / (2 * variance / draws)).nan_to_num(0).max(0)
    return 2 * len(mean) * math.exp(-float(score) / 2), int(place)

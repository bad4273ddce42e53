"""Whether two tensors agree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from ...values.kinds import bits_of, identical, kind_of
from .appeals import NOISE, Yardstick, is_flipped
from .elements import CHUNK, Elements, Spread

ROUNDING = {torch.float64: 1e-7, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 1.6e-2}
HALF = ROUNDING[torch.float16]
# How many times the baseline's own error against float64 a variant may have.
SLACK, HALF_SLACK, NOISE_SLACK = 16, 4, 64
# In float32, an error that shows gets less slack. Small updates of weights have one
# by their rounding alone, which would otherwise excuse nearly any update.
VISIBLE_ERROR, VISIBLE_SLACK = 0.01, 3
# With fewer elements, one run tells too little of the error, and this many are taken.
FEW, RUNS_FOR_FEW = 32, 8
# How many times as far as inputs nudged by a quarter of the rounding move the baseline.
NUDGED_SLACK, FEW_SLACK, DOUBTFUL_SLACK = 2, 12, 8
ONE_SIDED = 5  # Standard deviations of a fair coin.
SETTLE = "settle that with `output`"


@dataclass(frozen=True)
class Rule:
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    bitwise: bool = False
    rounding: float = 0  # Of the less precise side's settings.
    asked_dtypes: frozenset[torch.dtype] = frozenset()  # By one side only.
    always_referee: bool = False  # To report the error against float64.
    is_mutual: bool = False  # Whether the baseline is as much in doubt as the variant.
    is_gradient: bool = False
    against: str = "the baseline"  # How messages name it.

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None


class Referee(Protocol):
    """Other runs of the baseline, for one tensor. Each is text if it cannot be had."""

    def exact(self) -> torch.Tensor | str:
        """In float64."""

    def rough(self, nudge: float = 0, seed: int = 0) -> torch.Tensor | str:
        """At the precision of the less precise side, on inputs that may be nudged."""

    def again(self) -> torch.Tensor | str: ...


@dataclass
class Finding:
    problem: str | None = None
    in_values: bool = False  # Rather than in structure, shape, dtype or NaNs.
    doubt: str | None = None  # What may explain the problem.
    max_error: float = 0
    float64_error: float | None = None
    admits_zeros: bool = False
    excused: float = 0  # The relative difference, if only the baseline's noise let it pass.
    tolerance: tuple[float, float] | None = None  # With which assert_close says the same.


def rounding_of(dtype: torch.dtype | None) -> float:
    if dtype is None or not (dtype.is_floating_point or dtype.is_complex):
        return 0
    return ROUNDING.get(dtype.to_real(), HALF)


def compare_form(expected: torch.Tensor, actual: torch.Tensor, rule: Rule) -> str | None:
    if expected.shape != actual.shape:
        return f"shape {tuple(actual.shape)} for {rule.against}'s {tuple(expected.shape)}"
    dtypes = expected.dtype, actual.dtype
    if dtypes[0] == dtypes[1]:
        return None
    kinds = {(t.is_floating_point, t.is_complex, t.itemsize > 1) for t in dtypes}
    is_asked = all(map(rounding_of, dtypes)) and rule.asked_dtypes & {t.to_real() for t in dtypes}
    if rule.bitwise or not (is_asked and len(kinds) == 1):
        return f"dtype {actual.dtype} for {rule.against}'s {expected.dtype}"
    return None


def scale_floor(pair: Elements, near: torch.Tensor) -> float:
    """A typical |b|, from its sizes where the two differ: a mask of -1e9 must not set it."""
    if len(near):
        # A mask's value can itself differ by rounding. It shows by filling most places.
        others = near[near != near.median()]
        near = others if 0 < len(others) < 0.75 * len(near) and len(near) > 8 else near
    if len(near := near[near > 0]):
        return float(near.median())
    size = pair.sample()[0].abs()
    return min(float(size[size > 0].min()), 1) if size.any() else 1e-150


class Comparison:
    """Of two tensors of one form, with some elements."""

    def __init__(self, expected: torch.Tensor, actual: torch.Tensor, rule: Rule) -> None:
        self.pair, self.rule, self.found = Elements(expected, actual), rule, Finding()
        self.is_same, self.grid = identical(expected, actual), kind_of(expected).grid(expected)
        self.r = max(rounding_of(expected.dtype), rounding_of(actual.dtype))
        self.r = max(self.r, rule.rounding) if self.r else HALF if self.grid else 0
        self.size, self.difference, self.floor = Spread(), Spread(), 0.0

    def survey(self) -> str | None:
        """Takes the sizes, and tells what is wrong in NaNs and infinities."""
        pair, rule, nans, near, is_finite = self.pair, self.rule, 0, [], True
        for b, v in pair.chunks(finite=False):
            if not (b.sum() + v.sum()).isfinite():
                nans, is_finite = nans + int((b.isnan() & v.isnan()).sum()), False
                b, v = (side.where(b.isfinite() & v.isfinite(), 0) for side in (b, v))
            self.size.add(size := b.abs())
            if not self.is_same:
                self.difference.add(error := (v - b).abs())
                near.append(size[error > 0][:: pair.step].clone())
        self.found.max_error = self.difference.largest
        largest = self.size.largest * (1 - (rule.rtol or 0))
        self.found.admits_zeros = is_finite and largest <= (rule.atol or 0)
        self.floor = 0 if rule.is_given else scale_floor(pair, torch.cat(near or [size[:0]]))
        if not is_finite:
            chunks = pair.chunks(finite=False)
            odd = (
                ~(b.isfinite() & v.isfinite()) & (b != v) & ~(b.isnan() & v.isnan())
                for b, v in chunks
            )
            if told := pair.describe((wrong.byte() for wrong in odd), rule.against):
                return f"in NaN or infinity, {told}"
        if nans and not rule.equal_nan:
            return f"{nans:,} elements are NaN on both sides (see equal_nan)"
        return None

    def badness(self) -> Iterator[torch.Tensor]:
        pair, rule = self.pair, self.rule
        for number, (b, v) in enumerate(pair.chunks()):
            error, allowed = (v - b).abs(), self.r * (b.abs() + self.floor)
            if rule.is_given:
                allowed = (rule.atol or 0) + (rule.rtol or 0) * b.abs()
            if rule.bitwise or not self.r:  # Large integers can be equal as float64.
                ours, theirs = (
                    bits_of(t[number * CHUNK :][:CHUNK]).view(len(b), -1) for t in (pair.b, pair.v)
                )
                error = error.maximum((ours != theirs).any(1) * (1 if not self.r else 1e-30))
                allowed = allowed * 0 if rule.bitwise else allowed
            elif self.grid and not rule.is_given:
                allowed = allowed + self.steps(b.abs().minimum(v.abs()))
            yield (error / (allowed + 1e-150)).nan_to_num().where(error > allowed, 0)

    def steps(self, size: torch.Tensor) -> torch.Tensor:
        assert self.grid
        return (size * self.grid[0]).clamp(min=self.grid[1])

    def judge_steps(self) -> None:
        """Each is within a step. Rounding takes only the few near a boundary across it."""
        count, chance, moved, lean = 0, 0.0, 0, 0
        for b, v in self.pair.chunks():
            count += int(((v - b).abs() > self.r * b.abs()).sum())
            chance += float((b.abs() / self.steps(b.abs())).sum())
            moved, lean = moved + int((v != b).sum()), lean + int((v > b).sum() - (v < b).sum())
        is_one_sided = abs(lean) > ONE_SIDED * moved**0.5
        if count > self.r * chance or is_one_sided:
            errors = ((v - b).abs() for b, v in self.pair.chunks())
            self.found.problem = self.pair.describe(errors, self.rule.against)
            if is_one_sided and count <= self.r * chance:
                self.found.doubt = (
                    "each is one step off, but far more in one direction than chance gives"
                )
            elif count <= ROUNDING[torch.bfloat16] * chance:
                self.found.doubt = (
                    "each is one step off, as bfloat16 work before the cast could make them"
                )

    def against_float64(self, referee: Referee) -> bool:
        pair, found, exact = self.pair, self.found, referee.exact()
        if isinstance(exact, str) or isinstance(rough := referee.rough(), str):
            cause = exact if isinstance(exact, str) else rough
            found.problem = found.problem and f"{found.problem} (no float64 referee: {cause})"
            return False
        exact, rough = pair.flat(exact), pair.flat(rough)
        stick = Yardstick(self.r).measure(pair, self.floor or 1e-150, exact, rough)
        is_noise = stick.size.largest < NOISE * self.size.largest
        slack = NOISE_SLACK if is_noise else HALF_SLACK if self.r >= HALF else SLACK
        if not is_noise and stick.size.rms:
            found.float64_error = stick.error.rms / stick.size.rms
            if slack == SLACK:
                found.excused = self.difference.rms / stick.size.rms
                slack = (
                    VISIBLE_SLACK
                    if len(pair.b) >= FEW and found.float64_error > VISIBLE_ERROR
                    else slack
                )
        if not found.problem or self.rule.is_given:
            found.excused = 0
            return False
        if stick.flips and self.differs_in_signs_alone():
            found.doubt = f"only signs differ, and float64 picks others too; {SETTLE}"
        elif not stick.admits(slack) and stick.admits_but_for_jumps(slack):
            found.doubt = (
                f"only a few values jump, as some do in float64 too; if they are ties, {SETTLE}"
            )
        found.admits_zeros |= stick.zeros.is_within(stick.theirs, slack, self.r)
        # A broken baseline is far from the exact result, and would excuse anything.
        is_sound = not self.rule.is_mutual or (
            not stick.their_jumps and stick.theirs.is_within(stick.ours, slack, self.r)
        )
        return is_sound and stick.admits(slack)

    def against_noise(self, referee: Referee) -> bool:
        """The baseline's other runs: atomic adds vary, and one sample can be lucky."""
        pair, is_few = self.pair, len(self.pair.b) < FEW
        self.found.excused = self.difference.rms / (self.size.rms or 1e-150)
        again = referee.again()
        if not isinstance(again, str) and not identical(again := pair.flat(again), pair.b):
            if Yardstick(self.r).measure(pair, self.floor, pair.b, again).admits(HALF_SLACK):
                return True
        # A 16-bit baseline may be wider inside, and so nearer to float64 than any honest kernel.
        if not (is_few or self.r >= HALF) or isinstance(rough := referee.rough(), str):
            return False
        runs = [referee.rough(self.r / 4, seed) for seed in range(RUNS_FOR_FEW if is_few else 1)]
        flats = [pair.flat(run) for run in runs if not isinstance(run, str)]
        centre = pair.flat(rough)
        sticks = [Yardstick(self.r).measure(pair, self.floor, centre, run) for run in flats]
        if not sticks:
            return False
        stick = sorted(sticks, key=lambda stick: stick.theirs.rms)[len(sticks) * 3 // 4]
        if self.rule.is_gradient and not is_few and stick.admits(DOUBTFUL_SLACK):
            self.found.doubt = (
                "a 16-bit backward can lose this much to cancellation; try dtype: float32"
            )
        return stick.admits(FEW_SLACK if is_few else NUDGED_SLACK)

    def differs_in_signs_alone(self) -> bool:
        def agree(b: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            return (v - b).abs().minimum((v + b).abs()) <= SLACK * self.r * (b.abs() + self.floor)

        has_flips = any(is_flipped(v, b).any() for b, v in self.pair.chunks())
        return has_flips and all(agree(b, v).all() for b, v in self.pair.chunks())

    def finding(self, referee: Referee | None) -> Finding:
        found, rule = self.found, self.rule
        if problem := self.survey():
            return Finding(problem)
        found.in_values, found.tolerance = True, (self.r, self.r * self.floor)
        if rule.is_given or rule.bitwise:
            found.tolerance = (0, 0) if rule.bitwise else (rule.rtol or 0, rule.atol or 0)
        if not self.is_same:
            found.problem = self.pair.describe(self.badness(), rule.against)
        if rule.bitwise and not (found.problem or self.is_same) and self.grid:
            found.problem = "the values are equal, but their scale, zero point or bits are not"
        if self.grid and not (found.problem or self.is_same or rule.is_given):
            self.judge_steps()
        if self.grid or rule.bitwise or not (self.r and referee):
            return found
        may_appeal = found.problem and not rule.is_given
        if may_appeal or rule.always_referee:
            if self.against_float64(referee) or (may_appeal and self.against_noise(referee)):
                found.problem = found.doubt = None
                found.tolerance = self.r, max(self.r * self.floor, 2 * found.max_error)
            elif may_appeal and not found.doubt and self.differs_in_signs_alone():
                found.problem = (
                    f"{found.problem}; only signs differ: if they are arbitrary, {SETTLE}"
                )
        return found


def compare_tensors(
    expected: torch.Tensor, actual: torch.Tensor, rule: Rule, referee: Referee | None
) -> Finding:
    if problem := compare_form(expected, actual, rule):
        return Finding(problem)
    comparison = Comparison(expected, actual, rule)
    return comparison.finding(referee) if len(comparison.pair.b) else Finding(admits_zeros=True)

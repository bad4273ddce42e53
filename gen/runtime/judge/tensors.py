"""Whether two tensors agree."""

import math
from collections.abc import Iterator

import torch

from ..values.kinds import bits_of, identical
from .elements import CHUNK, Elements, distance
from .evidence import (
    GROSS_POWER,
    MOST,
    OF_A_ROUNDING,
    ROUNDING,
    Evidence,
    Finding,
    Rule,
    rounding_of,
)
from .yardstick import MOST_ERROR, Yardstick

TINY = 1e-150  # In place of 0, so that a quotient is finite.
BY_ROUNDING = ", and rounding alone moves it as far"
SETTLE = "settle that with `output`"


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


def survey(pair: Elements, rule: Rule, is_same: bool) -> tuple[str | None, float, float]:
    """What is wrong in NaNs and infinities; the largest size, and the largest error."""
    nans, is_finite, size, error = 0, True, 0.0, 0.0
    for b, v in pair.chunks(finite=False):
        if not (b.sum() + v.sum()).isfinite():
            nans, is_finite = nans + int((b.isnan() & v.isnan()).sum()), False
            b, v = (side.where(b.isfinite() & v.isfinite(), 0) for side in (b, v))
        size = max(size, float(b.abs().max()))
        error = 0 if is_same else max(error, float((v - b).abs().max()))
    odd = (
        (~(b.isfinite() & v.isfinite()) & (b != v) & ~(b.isnan() & v.isnan())).byte()
        for b, v in pair.chunks(finite=False)
    )
    told = None if is_finite else pair.describe(odd, rule.against)
    told = told and f"in NaN or infinity, {told}"
    if nans and not (told or rule.equal_nan):
        told = f"{nans:,} elements are NaN on both sides (see equal_nan)"
    return told, size if is_finite else math.inf, error


def share_lost(pair: Elements) -> tuple[float, float]:
    """The mean error as a share of the mean size, and the worst as a share of its element."""
    usual = float(pair.where_apart()[0].abs().mean().nan_to_num(0)) or pair.smallest() or TINY
    errors = sizes = worst = 0.0
    for b, v in pair.chunks():
        shares = (v - b).abs() / (weight := b.abs() + usual)
        errors, sizes = errors + float(shares.sum()), sizes + float((b.abs() / weight).sum())
        worst = max(worst, float(shares.max()))
    return errors / (sizes or TINY), worst


class TensorJudge:
    """Of two tensors of one form, with some elements."""

    def __init__(self, evidence: Evidence, rule: Rule) -> None:
        expected, actual = evidence.expected, evidence.actual
        assert torch.is_tensor(expected) and torch.is_tensor(actual)
        self.evidence, self.rule, self.found = evidence, rule, Finding(in_values=True)
        self.pair, self.is_same = Elements(expected, actual), identical(expected, actual)
        roundings = [rounding_of(side.dtype) for side in (self.pair.b, self.pair.v)]
        self.rounding = max(*roundings, rule.rounding) if any(roundings) else 0
        self.gross = self.rounding**GROSS_POWER
        # What 16-bit work does to a wider result, such as a loss, is measured where it can be.
        if not rule.has_kinks and (evidence.runs or not evidence.is_complete):
            self.rounding = max(roundings)
        self.exact, self.is_noise = None, False
        if torch.is_tensor(evidence.exact) and self.rounding:
            self.exact, size = self.pair.flat(evidence.exact), distance(evidence.exact)
            # As the gradient of a bias before a norm: it has no size that an error is a share of.
            self.is_noise = size <= ROUNDING[torch.float32] ** GROSS_POWER * distance(expected)
            if not self.is_noise:
                self.found.float64_error = distance(evidence.exact, actual) / size

    def other_bits(self) -> Iterator[torch.Tensor]:
        """Large integers can be equal as float64, and so are 0 and -0."""
        for number, (b, v) in enumerate(self.pair.chunks()):
            ours, theirs = (
                bits_of(t[number * CHUNK :][:CHUNK]).view(len(b), -1)
                for t in (self.pair.b, self.pair.v)
            )
            yield (v - b).abs().nan_to_num(0).clamp(min=TINY).where((ours != theirs).any(1), 0)

    def by_bits(self, largest: float) -> None:
        found, pair = self.found, self.pair
        found.tolerance, found.resolution = (0, 0), 0 if largest else None
        if self.is_same:
            return
        found.problem = pair.describe(self.other_bits(), self.rule.against)
        if not found.problem and getattr(self.evidence.expected, "is_quantized", False):
            found.problem = "the values are equal, but their scale or zero point is not"
        runs = [pair.flat(run) for run in self.evidence.runs]
        if found.problem and runs and not self.rule.bitwise:
            moved = max(int((run != pair.b).sum()) for run in runs)
            if int((pair.v != pair.b).sum()) <= MOST_ERROR.worst * moved:
                found.doubt = f"rounding changes about as many; if they are near ties, {SETTLE}"

    def by_given_tolerance(self, largest: float) -> None:
        found, rtol, atol = self.found, self.rule.rtol or 0, self.rule.atol or 0

        def excess(b: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            error, allowed = (v - b).abs(), atol + rtol * b.abs()
            return (error / (allowed + TINY)).nan_to_num().where(error > allowed, 0)

        if not self.is_same:
            excesses = (excess(b, v) for b, v in self.pair.chunks())
            found.problem = self.pair.describe(excesses, self.rule.against)
        found.tolerance = rtol, atol
        if largest and (resolution := rtol + atol / largest) < 1:
            found.resolution = resolution
        elif not (found.problem or self.is_same or self.is_noise):
            if (lost := share_lost(self.pair)[0]) > MOST:
                found.doubt = f"is {min(lost, 1):.0%} off, and your tolerance exceeds all of it"

    def yardstick(self) -> Yardstick:
        pair, evidence = self.pair, self.evidence
        dtypes = [side.dtype for side in (pair.b, pair.v) if side.dtype in ROUNDING]
        steps = [torch.finfo(dtype).tiny * torch.finfo(dtype).eps for dtype in dtypes]
        least = max([TINY, self.rounding * (evidence.usual_size or 0), *steps])
        centre = pair.flat(evidence.unmoved) if torch.is_tensor(evidence.unmoved) else pair.b
        runs, own = (list(map(pair.flat, one)) for one in (evidence.runs, evidence.own_runs))
        exact = None if self.rule.is_mutual else self.exact
        ways = evidence.usual_size is not None, self.rule.has_kinks
        own_centre = pair.flat(evidence.own_exact) if torch.is_tensor(evidence.own_exact) else None
        return Yardstick(pair, self.rounding, least, centre, runs, own, own_centre, exact, *ways)

    def by_yardstick(self) -> None:
        found, stick, is_complete = self.found, self.yardstick(), self.evidence.is_complete
        limits = stick.limits_of_runs() if is_complete else stick.usual_limits()
        unit = MOST_ERROR.worst * self.rounding
        found.tolerance = unit, max(unit * stick.typical, 2 * found.max_error)
        if not self.is_same:
            score = stick.score(math.inf if is_complete else limits.worst)
            if not score.is_within(limits):
                return self.describe_failure(stick) if is_complete else self.leave_open()
        if self.is_noise:
            return None
        gross, resolution = self.gross, stick.resolution(limits)
        found.resolution = min(resolution, gross) if resolution < math.inf else None
        # However far rounding can go, no gross error passes.
        is_measured = stick.runs or self.exact is not None
        mean, worst = share_lost(self.pair) if is_measured and not self.is_same else (0, 0)
        if mean > gross or (worst > 1 and not self.rule.has_kinks):
            how = f"{min(mean, 1):.0%} off" if mean > gross else "wholly off in places"
            found.doubt, found.lost = f"is {how}{BY_ROUNDING}", mean
        return None

    def leave_open(self) -> None:
        self.found.problem = "more evidence is needed"

    def describe_failure(self, stick: Yardstick) -> None:
        sizes = (errors.abs().nan_to_num(math.inf) for errors, _ in stick.errors())
        told = self.pair.describe(
            (s.where(s > MOST_ERROR.lean, 0) for s in sizes), self.rule.against
        )
        chunks = self.pair.chunks()
        furthest = max(float(((v - b).abs() / stick.plain(b)).max()) for b, v in chunks)
        unit = self.rounding * min(MOST_ERROR.worst, OF_A_ROUNDING * furthest / 2)
        self.found.problem, self.found.tolerance = told, (unit, unit * stick.typical)
        unsigned = Elements(self.pair.sample()[0].abs(), self.pair.sample()[1].abs())
        scale = MOST_ERROR.worst * MOST_ERROR.worst * stick.plain(unsigned.b)
        is_far = furthest > MOST_ERROR.worst**2 and not self.rule.has_kinks
        if is_far and ((unsigned.v - unsigned.b).abs() <= scale).all():
            if (self.pair.sample()[0] * self.pair.sample()[1]).real.min() < 0:
                self.found.problem = f"{told}; only signs differ: if they are arbitrary, {SETTLE}"

    def finding(self) -> Finding:
        problem, largest, self.found.max_error = survey(self.pair, self.rule, self.is_same)
        if problem:
            return Finding(problem, lost=math.inf)
        if self.rule.bitwise or not (self.rounding or self.rule.is_given):
            self.by_bits(largest)
        elif self.rule.is_given:
            self.by_given_tolerance(largest)
        else:
            self.by_yardstick()
        if largest == math.inf and self.found.resolution is None:
            self.found.resolution = 0  # The places of its infinities are exact.
        return self.found


def judge_tensors(evidence: Evidence, rule: Rule) -> Finding:
    expected, actual = evidence.expected, evidence.actual
    assert torch.is_tensor(expected) and torch.is_tensor(actual)
    if problem := compare_form(expected, actual, rule):
        return Finding(problem)
    judge = TensorJudge(evidence, rule)
    return judge.finding() if len(judge.pair.b) else Finding()

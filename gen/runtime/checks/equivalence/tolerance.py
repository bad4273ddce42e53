"""Whether two tensors agree."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

ROUNDING = {torch.float64: 1e-7, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 1.6e-2}
# How many times the baseline's own error against float64 a variant may have.
SLACK, HALF_SLACK, NOISE_SLACK = 16, 4, 64
# In float32, an error that shows gets less slack. Small updates of weights have one
# by their rounding alone, which would otherwise excuse nearly any update.
VISIBLE_ERROR, VISIBLE_SLACK, VISIBLE_COUNT = 0.01, 3, 32

# The baseline's tensor in float64 and at the lower precision, or why they cannot be had.
Opinion = tuple[torch.Tensor, torch.Tensor] | str
Referee = Callable[[], Opinion]


@dataclass(frozen=True)
class Rule:
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    rounding: float = 0  # Of the less precise side's settings.
    asked_dtypes: frozenset[torch.dtype] = frozenset()  # By one side only.
    always_referee: bool = False  # To report the error against float64.
    is_mutual: bool = False  # Whether the baseline is as much in doubt as the variant.
    against: str = "the baseline"  # How messages name it.


@dataclass
class Finding:
    problem: str | None = None
    in_values: bool = False  # Rather than in structure, shape, dtype or NaNs.
    max_error: float = 0
    float64_error: float | None = None
    refereed: bool = False
    # The relative difference, if only the referee let it pass in float32.
    excused: float = 0
    # The same verdict as assert_close's rtol and atol.
    tolerance: tuple[float, float] | None = None


def rounding_of(dtype: torch.dtype | None) -> float:
    if dtype is None or not (dtype.is_floating_point or dtype.is_complex):
        return 0
    return ROUNDING.get(dtype.to_real()) or 2 * torch.finfo(dtype).eps


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.cdouble if tensor.is_complex() else torch.double).flatten()


def rms(values: torch.Tensor) -> float:
    largest = float(values.abs().max())
    return largest and largest * float((values.abs() / largest).square().mean().sqrt())


def describe_worst(b: torch.Tensor, v: torch.Tensor, badness: torch.Tensor, rule: Rule) -> str:
    """The badness is negative where they agree."""
    worst, wrong = badness.argmax(), badness >= 0
    index = tuple(int(i) for i in torch.unravel_index(worst, b.shape))
    got, want = v[index].item(), b[index].item()
    if not isinstance(got, int):
        got, want = f"{got:.9g}", f"{want:.9g}"  # type: ignore[assignment]
    count = f"{int(wrong.sum()):,} of {wrong.numel():,} elements differ"
    return f"{count}; the worst, at {list(index)}, is {got} for {rule.against}'s {want}"


def compare_form(expected: torch.Tensor, actual: torch.Tensor, rule: Rule) -> str | None:
    if expected.shape != actual.shape:
        return f"shape {tuple(actual.shape)} for {rule.against}'s {tuple(expected.shape)}"
    kinds = {(t.is_floating_point(), t.is_complex()) for t in (expected, actual)}
    is_asked = rule.asked_dtypes & {expected.dtype.to_real(), actual.dtype.to_real()}
    if expected.dtype != actual.dtype and not (is_asked and len(kinds) == 1):
        return f"dtype {actual.dtype} for {rule.against}'s {expected.dtype}"
    b, v = widened(expected), widened(actual)
    both_nan = b.isnan() & v.isnan()
    wrong = ~(b.isfinite() & v.isfinite()) & (b != v) & ~both_nan
    if wrong.any():
        return f"in NaN or infinity, {describe_worst(expected, actual, wrong.double() - 1, rule)}"
    if both_nan.any() and not rule.equal_nan:
        return f"{int(both_nan.sum()):,} elements are NaN on both sides (see equal_nan)"
    return None


def scale_floor(b: torch.Tensor, differs: torch.Tensor) -> float:
    """A typical |b| from where the two differ: a mask of -1e9 must not set it."""
    size = b.abs()
    near, nonzero = size[differs], size[size > 0]
    if len(near):
        # A mask's value can itself differ by rounding. It shows by filling most places.
        others = near[near != near.median()]
        near = others if 0 < len(others) < 0.75 * len(near) and len(near) > 8 else near
    near = near[near > 0]
    if len(near):
        return float(near.median())
    return min(float(nonzero.min()), 1) if len(nonzero) else 1e-150


def is_within_rounding(
    v: torch.Tensor,
    exact: torch.Tensor,
    rough: torch.Tensor,
    scale: torch.Tensor,
    r: float,
    slack: float,
) -> bool:
    """Whether `v` is about as near the exact result as the baseline can get."""
    ours, theirs = ((x - exact).abs() / scale for x in (v, rough))
    largest, typical = max(r, slack * float(theirs.max())), max(r, slack * rms(theirs))
    return math.isfinite(largest) and float(ours.max()) <= largest and rms(ours) <= typical


def compare_tensors(
    expected: torch.Tensor, actual: torch.Tensor, rule: Rule, referee: Referee
) -> Finding:
    if problem := compare_form(expected, actual, rule):
        return Finding(problem)
    if not expected.numel():
        return Finding()
    finite = widened(expected).isfinite()
    b, v = (widened(tensor).where(finite, 0) for tensor in (expected, actual))
    error = (v - b).abs()
    found = Finding(max_error=float(error.max()), in_values=True)
    r = max(rounding_of(expected.dtype), rounding_of(actual.dtype))
    if r:
        r = max(r, rule.rounding)
    else:
        # Large integers can be equal as float64 and still differ.
        error = error.maximum((expected != actual).flatten().double())
    is_given = rule.rtol is not None or rule.atol is not None
    floor = 0 if is_given else scale_floor(b, error > 0)
    scale = b.abs() + floor
    allowed = (rule.atol or 0) + (rule.rtol or 0) * scale if is_given else r * scale
    wrong = error > allowed
    may_appeal = bool(wrong.any()) and not is_given
    opinion = referee() if r and (may_appeal or rule.always_referee) else ""
    if not isinstance(opinion, str):
        exact, rough = (widened(tensor).where(finite, 0) for tensor in opinion)
        is_noise = exact.abs().max() < 1e-3 * b.abs().max()
        if not is_noise and rms(exact):
            found.float64_error = rms(v - exact) / rms(exact)
        slack = NOISE_SLACK if is_noise else HALF_SLACK if r >= 1e-3 else SLACK
        is_fine = slack == SLACK and found.float64_error is not None
        if is_fine and len(v) >= VISIBLE_COUNT and rms(v - exact) > VISIBLE_ERROR * rms(exact):
            slack = VISIBLE_SLACK
        # A broken baseline is far from the exact result, and would excuse anything.
        appeals = [(v, rough), (rough, v)] if rule.is_mutual else [(v, rough)]
        found.refereed = may_appeal and all(
            is_within_rounding(ours, exact, theirs, scale, r, slack) for ours, theirs in appeals
        )
        found.excused = rms(v - b) / rms(exact) if is_fine and found.refereed else 0
    refereed_error = 2 * found.max_error if found.refereed else 0
    found.tolerance = r, max(r * floor, refereed_error)
    if is_given:
        found.tolerance = rule.rtol or 0, rule.atol or 0
    if wrong.any() and not found.refereed:
        badness = (error / (allowed + 1e-150)).nan_to_num().where(wrong, -1)
        found.problem = describe_worst(expected, actual, badness, rule)
        if may_appeal and opinion and isinstance(opinion, str):
            found.problem += f" (no float64 referee: {opinion})"
    return found

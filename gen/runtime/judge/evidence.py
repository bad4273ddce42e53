"""What the judge is given."""

from dataclasses import dataclass, field

import torch

# One rounding. The wider types also get room for their kernels' approximations.
ROUNDING = {
    torch.float64: 2**-26,
    torch.float32: 2**-20,
    torch.float16: 2**-11,
    torch.bfloat16: 2**-8,
}
OF_A_ROUNDING = 0.6  # The standard deviation of its error.
GROSS_POWER = 0.25  # An error is gross when only this share of the digits is left.
MOST = 0.5  # An error of this share has lost a value.


def rounding_of(dtype: torch.dtype | None) -> float:
    """0 for exact types. A coarser one is a format, for work that was done in float32."""
    if dtype is None or not (dtype.is_floating_point or dtype.is_complex):
        return 0
    return ROUNDING.get(dtype.to_real(), ROUNDING[torch.float32])


@dataclass(frozen=True)
class Rule:
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    bitwise: bool = False
    rounding: float = 0  # Of the less precise side's settings.
    asked_dtypes: frozenset[torch.dtype] = frozenset()  # By one side only.
    has_kinks: bool = False  # Whether these are gradients or updates, which jump as at a ReLU.
    is_mutual: bool = False  # Whether the baseline is as much in doubt as the variant.
    against: str = "the baseline"  # How messages name it.

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None


@dataclass
class Evidence:
    """On one tensor, or other leaf of a result."""

    expected: object
    actual: object
    # The baseline's and the variant's, each time rounded otherwise.
    runs: list[torch.Tensor] = field(default_factory=list)
    own_runs: list[torch.Tensor] = field(default_factory=list)
    unmoved: torch.Tensor | None = None  # What `runs` would be without that, if not `expected`.
    exact: torch.Tensor | None = None  # The baseline's in float64.
    own_exact: torch.Tensor | None = None
    # Of the result on ordinary inputs, if these are harsh. Then a baseline can be exact by luck.
    usual_size: float | None = None
    is_complete: bool = True  # If not, what is no pass is not looked into.


@dataclass
class Finding:
    problem: str | None = None
    doubt: str | None = None
    in_values: bool = False  # Rather than in structure, shape, dtype or NaNs.
    max_error: float = 0
    float64_error: float | None = None
    resolution: float | None = None  # None if zeros would have passed.
    lost: float = 0  # The share of it that is error, if rounding may have taken that much.
    tolerance: tuple[float, float] | None = None  # With which assert_close says the same.

    @property
    def is_pass(self) -> bool:
        return not (self.problem or self.doubt)


class Spelled(str):
    """An object of which a recording holds only the repr."""

    __repr__ = str.__str__

"""A call that was seen, as a worker tells it. Needs no torch."""

from typing import Any, Literal, TypedDict

Fill = Literal["normal", "range", "ascending", "bool"]


class TensorSeen(TypedDict):
    shape: list[int]
    strides: list[int]
    is_dense: bool
    dtype: str
    fill: Fill
    range: list[float]  # The high end is excluded.


class CallSeen(TypedDict):
    subject: str  # The operator, or the module's class.
    text: str  # Of the call, with a {name} for each tensor and each plain value.
    tensors: dict[str, TensorSeen]
    values: dict[str, Any]
    build: str  # The same for modules that differ only in their weights.
    seconds: float  # Without the modules that it calls.
    whole_seconds: float
    obstacle: str  # Why no spec can make this call.

"""The options by which two results are judged."""

from dataclasses import dataclass

from ...core.lineup import Check


@dataclass
class Tolerances(Check):
    rtol: float | None = None
    atol: float | None = None
    strides: bool = False
    equal_nan: bool = False
    aliases: bool = False
    bitwise: bool = False

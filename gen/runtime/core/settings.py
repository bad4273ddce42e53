"""A variant's settings, and the values that each may take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from .errors import Refusal
from .scope import Formula

SETTING_VALUES: dict[str, tuple[object, ...]] = {
    "dtype": ("float64", "float32", "float16", "bfloat16", None),
    "memory_format": ("contiguous", "channels_last", None),
    "mode": ("eval", "train"),
    "grad": ("enabled", "disabled", "inference"),
    "autocast": ("float16", "bfloat16", "off", False, None),
    "amp": ("O0", "O1", "O2", "O3"),
    "tf32": (True, False, None),
    "deterministic": (True, False, None),
    "cudnn_benchmark": (True, False, None),
}
SETTING_NAMES = (*SETTING_VALUES, "loss_scale", "threads", "context")


def check_setting(name: str, value: object) -> None:
    if name == "threads" and value is not None:
        if type(value) is not int or value < 1:
            raise Refusal(f"threads must be a whole number from 1, not {value!r}")
    elif name == "loss_scale" and value not in (None, "dynamic"):
        if not ((type(value) is int or type(value) is float) and 0 < value < math.inf):
            wish = "dynamic or a number above 0"
            raise Refusal(f"loss_scale must be {wish}, not {value!r}")
    elif name in SETTING_VALUES and value not in SETTING_VALUES[name]:
        known = ", ".join(str(v).lower() for v in SETTING_VALUES[name] if v is not None)
        raise Refusal(f"{name} must be one of {known}, not {value!r}")


def dtype_of(name: str | bool | None) -> torch.dtype | None:
    return getattr(torch, name) if isinstance(name, str) and name != "off" else None


@dataclass(frozen=True)
class Settings:
    """None where the spec is silent."""

    threads: int | None = None
    mode: str = "eval"
    dtype: str | None = None
    memory_format: str | None = None
    grad: str | None = None
    autocast: str | bool | None = None
    amp: str | None = None
    half: str | bool | None = None  # Under amp, the 16-bit dtype.
    loss_scale: str | float | None = None
    tf32: bool | None = None
    deterministic: bool | None = None
    cudnn_benchmark: bool | None = None
    context: Sequence[Formula] = ()
    widen: bool | None = None  # A referee goes on to float64, after rounding to dtype.

    def with_amp(self) -> "Settings":
        """An amp level in terms of the other settings."""
        if self.amp in (None, "O0"):
            return self
        half = self.autocast if dtype_of(self.autocast) else "float16"
        scale = self.loss_scale or ("dynamic" if half == "float16" else None)
        autocast = half if self.amp == "O1" else None
        return replace(self, half=half, loss_scale=scale, autocast=autocast)

    def widened(self, dtype: str | None = None) -> "Settings":
        """In float64, after rounding to that dtype."""
        return replace(self, dtype=dtype, autocast=None, amp=None, loss_scale=None, widen=True)

    def dtypes(self) -> set[torch.dtype]:
        """All that they ask for."""
        return set(filter(None, map(dtype_of, (self.dtype, self.autocast, self.half))))

"""A variant's settings, and holding them without a leak."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .scope import Refusal, Table, evaluate, wanted

SETTING_VALUES: dict[str, tuple[Any, ...]] = {
    "dtype": ("float64", "float32", "float16", "bfloat16", None),
    "memory_format": ("contiguous", "channels_last", None),
    "mode": ("eval", "train"),
    "grad": ("enabled", "disabled", "inference"),
    "autocast": ("float16", "bfloat16", "off", False, None),
    "amp": ("O0", "O1", "O2", "O3"),
    "tf32": (True, False, None),
}
SETTING_NAMES = (*SETTING_VALUES, "loss_scale", "threads", "context")


def check_setting(name: str, value: Any) -> None:
    if name == "threads" and value is not None:
        if type(value) is not int or value < 1:
            raise Refusal(f"threads must be a whole number from 1, not {value!r}")
    elif name == "loss_scale" and value not in (None, "dynamic"):
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise Refusal(
                f"loss_scale must be dynamic or a number above 0, not {value!r}"
            )
    elif name in SETTING_VALUES and value not in SETTING_VALUES[name]:
        known = ", ".join(str(v).lower() for v in SETTING_VALUES[name] if v is not None)
        raise Refusal(f"{name} must be one of {known}, not {value!r}")


def dtype_of(settings: Table, name: str) -> torch.dtype | None:
    value = settings.get(name)
    return getattr(torch, value) if value and value != "off" else None


def with_amp(settings: Table) -> Table:
    """An amp level in terms of the other settings, and `half`."""
    level = settings.get("amp", "O0")
    if level == "O0":
        return settings
    half = settings["autocast"] if dtype_of(settings, "autocast") else "float16"
    scale = settings.get("loss_scale") or ("dynamic" if half == "float16" else None)
    return settings | {
        "half": half,
        "loss_scale": scale,
        "autocast": half if level == "O1" else None,
    }


def autocast_for(settings: Table, device: torch.device) -> Any:
    dtype = dtype_of(settings, "autocast")
    return torch.autocast(device.type, dtype) if dtype else contextlib.nullcontext()


@contextlib.contextmanager
def holding(settings: Table, grad: str, scope: Table) -> Iterator[None]:
    """All but autocast, which would hide its casts if it stayed open across calls."""
    with contextlib.ExitStack() as stack:

        def swap(setter: Callable[[Any], Any], old: Any, new: Any) -> None:
            if new is not None and new != old:
                setter(new)
                stack.callback(setter, old)

        swap(torch.set_num_threads, torch.get_num_threads(), settings.get("threads"))
        if settings.get("tf32") is not None:
            flags: Any
            for flags in (torch.backends.cuda.matmul, torch.backends.cudnn):
                stack.callback(setattr, flags, "allow_tf32", flags.allow_tf32)
                flags.allow_tf32 = settings["tf32"]
        if settings.get("widen"):
            swap(torch.set_default_dtype, torch.get_default_dtype(), torch.float64)
        if grad == "inference":
            stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.set_grad_enabled(grad == "enabled"))
        for context in settings.get("context", ()):
            # One that needs the model has to wait until there is a model.
            if scope.keys() >= set(wanted(context)):
                manager = evaluate(context, scope)
                if not hasattr(type(manager), "__enter__"):
                    raise Refusal(f"context gives {manager!r}, not a context manager")
                stack.enter_context(manager)
        yield

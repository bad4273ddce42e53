"""Devices and their random state."""

import contextlib
import functools
import random
import sys
import zlib
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from ..values.generators import state_of
from .errors import Skip


def device_module(device: torch.device) -> Any:
    return torch.get_device_module(device.type)


def open_device(name: str) -> torch.device:
    if name.partition(":")[0] == "npu" and find_spec("torch_npu"):
        import_module("torch_npu")
    try:
        device = torch.device(name)
        module = device_module(device)
    except RuntimeError:
        raise Skip(f"this torch has no device {name}") from None
    if not module.is_available() or (device.index or 0) >= module.device_count():
        raise Skip(f"device {name} is not available")
    if cause := why_unusable(device):
        raise Skip(f"device {name} is unusable: {cause}")
    return device


@functools.cache
def why_unusable(device: torch.device) -> str | None:
    """Torch also counts a GPU that is broken, or that another process has to itself.

    Asked once, as what goes wrong later is a variant's doing.
    """
    try:
        synchronize(device)
    except Exception as error:  # CUDA's start also raises other kinds than RuntimeError.
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def started_devices(names: Sequence[str]) -> list[torch.device]:
    """Those on which code may have run already. It starts none."""
    found = []
    for name in names:
        with contextlib.suppress(RuntimeError, AttributeError):
            module = device_module(device := torch.device(name))
            if module.is_initialized() and (device.index or 0) < module.device_count():
                found.append(device)
    return found


def stream_kept(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Or a stream that one variant leaves current would be the next one's."""
    if device.type == "cpu" or not hasattr(module := device_module(device), "current_stream"):
        return contextlib.nullcontext()
    kept: contextlib.AbstractContextManager[object] = module.stream(module.current_stream())
    return kept


def ask_each_gpu(ask: Callable[[int], Any]) -> list[Any]:
    """With None for one that is unusable, which must not stop a run on the CPU."""
    answers: list[Any] = [None] * torch.cuda.device_count()
    for index in range(len(answers)):
        with contextlib.suppress(Exception):
            answers[index] = ask(index)
    return answers


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        # A device that is registered in Python has no hook behind torch.accelerator's.
        wait = getattr(device_module(device), "synchronize", torch.accelerator.synchronize)
        wait(*([] if device.index is None or device.type == "mps" else [device]))


def has_float64(device: torch.device) -> bool:
    try:
        return torch.empty(1, dtype=torch.double, device=device).dtype == torch.double
    except TypeError:  # As on MPS.
        return False


def uses_tf32(flags: Any) -> bool:
    # Reading allow_tf32 raises once the newer fp32_precision flags have been set.
    if hasattr(torch.backends, "fp32_precision"):
        return bool(
            (flags.conv if flags is torch.backends.cudnn else flags).fp32_precision == "tf32"
        )
    return bool(flags.allow_tf32)


def seed_all(seed: int) -> None:
    # For each absent device, torch.manual_seed formats the whole stack, which takes milliseconds.
    (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)


def saved_random_state() -> Callable[[], None]:
    """Gives what puts back the CPU's generators: torch's, Python's and numpy's."""
    setters: list[tuple[Any, Any]] = [
        (torch.set_rng_state, torch.get_rng_state()),
        (random.setstate, random.getstate()),
    ]
    if numpy := sys.modules.get("numpy"):
        setters.append((numpy.random.set_state, numpy.random.get_state()))

    def put_back() -> None:
        for setter, state in setters:
            setter(state)

    return put_back


def random_state(device: torch.device, own: Sequence[object] = ()) -> int:
    states = [torch.get_rng_state()]
    if hasattr(device_module(device), "get_rng_state"):
        states.append(device_module(device).get_rng_state(device))
    numbers = [random.getstate(), *map(state_of, own), *(bytes(state.tolist()) for state in states)]
    return 1 + zlib.crc32(repr(numbers).encode())

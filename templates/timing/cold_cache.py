"""Evicting a device's cache."""

import functools
import glob
import pathlib
from collections.abc import Callable
from typing import Any

import torch

from ..core.devices import device_module

# Assumed where the system does not tell.
LARGE_CACHE = 128 * 2**20


def cache_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        files = glob.glob("/sys/devices/system/cpu/cpu0/cache/index*/size")
        sizes = [
            int(pathlib.Path(file).read_text().strip("K\n")) * 1024 for file in files
        ]
        return max(sizes, default=LARGE_CACHE)
    describe = getattr(
        device_module(device), "get_device_properties", lambda device: None
    )
    return int(getattr(describe(device), "L2_cache_size", LARGE_CACHE))


@functools.cache
def make_evictor(device: torch.device) -> Callable[[], Any]:
    """Reads twice the cache's size: writing would leave dirty lines for the work to flush."""
    return torch.ones(
        2 * cache_bytes(device) // 4, dtype=torch.float32, device=device
    ).sum

"""Evicting a device's cache."""

import functools
import glob
import pathlib
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ...core.devices import device_module
from ...core.scope import Scope
from .blocks import BlockRunner
from .check import TimingOption

# Assumed where the system does not tell.
LARGE_CACHE = 128 * 2**20


def cache_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        files = glob.glob("/sys/devices/system/cpu/cpu0/cache/index*/size")
        sizes = [int(pathlib.Path(file).read_text().strip("K\n")) for file in files]
        return 1024 * max(sizes) if sizes else LARGE_CACHE
    describe = getattr(device_module(device), "get_device_properties", lambda _: None)
    return int(getattr(describe(device), "L2_cache_size", LARGE_CACHE))


@functools.cache
def make_evictor(device: torch.device) -> Callable[[], object]:
    """Reads twice the cache's size: writing would leave dirty lines for the work to flush."""
    return torch.ones(cache_bytes(device) // 2, dtype=torch.float32, device=device).sum


@dataclass
class Cache(TimingOption):
    state: str | dict[str, str]  # Warm or cold; or that by device type.

    def apply(self, runner: BlockRunner, scope: Scope) -> None:
        device, state = runner.prepared.device, self.state
        if (state.get(device.type) if isinstance(state, dict) else state) == "cold":
            runner.evict, runner.one_by_one = make_evictor(device), True
            runner.settings["cache"] = "cold"

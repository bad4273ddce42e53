"""How near a variant comes to the device's arithmetic or memory peak."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch

from ...core.devices import synchronize
from ...core.lineup import Lineup
from ...core.results import Result
from ...core.scope import Formula, evaluate
from ...core.settings import dtype_of
from .amounts import count_bytes, count_flops
from .check import TimingOption
from .cold_cache import cache_bytes
from .rates import format_rate

PEAK_SECONDS = 0.1  # For each kernel and size.
BEYOND_CACHE = 8  # Times its size, for data that must come from memory.


def least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Of one call. Blocks grow until the clock and the launches hardly count."""
    end, times, calls = time.perf_counter() + PEAK_SECONDS, list[float](), 1
    while len(times) < 3 or time.perf_counter() < end:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        synchronize(device)
        times.append((took := time.perf_counter() - began) / calls)
        calls *= 2 if took < PEAK_SECONDS / 50 else 1
    return min(times)


@functools.cache
def peak_flops(device: torch.device, dtype: torch.dtype, settings: object) -> float:
    """The best of square matmuls, each twice as wide for as long as that stays quick."""
    best, size, seconds = 0.0, 128, 0.0
    while seconds < PEAK_SECONDS / 4 and size <= 8192:
        a, b, out = torch.randn(3, size, size, device=device).to(dtype)
        kernels = [functools.partial(torch.mm, a, other, out=out) for other in (b, b.T)]
        if size > 128:  # A CPU's convolutions may come from a better library than its matmuls.
            image = a.view(1, 16, -1, size).permute(0, 3, 1, 2)
            kernels.append(functools.partial(torch.conv2d, image, b.view(size, size, 1, 1)))
        seconds = min(least_seconds(kernel, device) for kernel in kernels)
        best, size = max(best, 2 * size**3 / seconds), 2 * size
    return best


@functools.cache
def peak_bandwidth(device: torch.device, size: int, settings: object) -> float:
    """The best of reading, copying and updating this many bytes."""
    data = torch.ones(max(size // 8, 1) * 2, dtype=torch.float32, device=device)
    source, target = data.chunk(2)
    kernels: dict[Callable[[], object], int] = {
        data.sum: 1,
        lambda: target.copy_(source): 1,
        lambda: data.mul_(1): 2,
    }
    return max(n * data.nbytes / least_seconds(kernel, device) for kernel, n in kernels.items())


@dataclass
class Roofline(TimingOption):
    is_on: bool | Formula

    def describe(self, lineup: Lineup, key: str, result: Result) -> None:
        name, known = result.variant, cast(dict[str, float], result.metrics)
        if not evaluate(self.is_on, lineup.scope(name)):
            return
        prepared = lineup.prepared(name)
        flops = known.get("flops") or count_flops(lineup, name, result.part)
        moved = known.get("bytes") or count_bytes(lineup, name, result.part)
        settings, device = prepared.settings, prepared.device
        dtype = dtype_of(settings.autocast or settings.half) or prepared.conditions.dtype
        fits = moved <= cache_bytes(device) and result.settings.get("cache") != "cold"
        size = 1 << int(moved).bit_length() - 1 if fits else BEYOND_CACHE * cache_bytes(device)
        with prepared.entered(), torch.no_grad():
            shaping = torch.get_num_threads(), settings.tf32
            arithmetic = peak_flops(device, dtype, shaping) if flops else 0
            # Little data is no less quick to move, though torch's kernels cannot show that.
            sizes = {size, min(cache_bytes(device) // 8, max(size, 2**19))} if fits else {size}
            memory = max(peak_bandwidth(device, max(one, 8), shaping) for one in sizes)
        least = {"arithmetic": flops and flops / arithmetic, "memory": moved / memory}
        bound = max(least, key=lambda kind: least[kind])
        share = least[bound] / known["seconds"]
        found = {"roofline_share": share, "bound": bound, "fits_cache": fits}
        peaks = {"peak_flops_per_second": arithmetic, "peak_bytes_per_second": memory}
        result.metrics = {**known, **found, **{k: peak for k, peak in peaks.items() if peak}}
        peak = format_rate(*((arithmetic, "flops") if bound == "arithmetic" else (memory, "bytes")))
        result.summary += f", {share:.0%} of the {bound} peak of {peak}"
        result.summary += ", in cache" if fits else ""
        if share > 1.1:
            result.details.append(
                "above the peak, it does less than was counted, or has a better kernel than torch's own"
            )

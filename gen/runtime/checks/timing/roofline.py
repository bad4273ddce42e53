"""How near a variant comes to the device's arithmetic or memory peak."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch

from ...core.devices import synchronize, uses_tf32
from ...core.lineup import Lineup
from ...core.results import Result
from ...core.scope import Formula, evaluate
from ...core.settings import dtype_of
from ..equivalence.precision import calls_cudnn
from .amounts import count_bytes, count_flops
from .check import TimingOption
from .cold_cache import cache_bytes
from .rates import format_rate
from .stalls import Stalls, crowded_among
from .stopwatch import DeviceStopwatch

PEAK_SECONDS = 0.1  # For each kernel and size.
LEAST_STREAM = 2**20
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


def kernel_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Without the launch, which on CUDA takes as long as moving all that the cache holds."""
    if device.type != "cuda":
        return least_seconds(work, device)
    stopwatch, calls = DeviceStopwatch(), 16
    return min(stopwatch(work, (), calls) for _ in range(8)) / calls


@functools.cache
def peak_flops(
    device: torch.device, dtype: torch.dtype, convolves: bool, settings: object
) -> float:
    """The best of square matmuls, each twice as wide for as long as that stays quick."""
    best, size, seconds = 0.0, 128, 0.0
    while seconds < PEAK_SECONDS / 4 and size <= 8192:
        a, b, out = torch.randn(3, size, size, device=device).to(dtype)
        kernels = [functools.partial(torch.mm, a, other, out=out) for other in (b, b.T)]
        if convolves and size > 128:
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
    return max(n * data.nbytes / kernel_seconds(kernel, device) for kernel, n in kernels.items())


def bandwidth_sizes(device: torch.device, cached_bytes: float) -> set[int]:
    """Data that does not fit in the cache has no `cached_bytes`."""
    cache = cache_bytes(device)
    if not cached_bytes:
        return {BEYOND_CACHE * cache}
    # Little data is no slower to move, though the cost of a call hides that.
    size = 2 ** max(3, int(math.log2(cached_bytes)))
    if device.type == "cpu":
        return {size, max(size, LEAST_STREAM)}
    return {size, cache // 2, BEYOND_CACHE * cache}


def peaks_for(
    lineup: Lineup, name: str, needs_flops: bool, cached_bytes: float
) -> dict[str, float]:
    """Under the variant's settings."""
    prepared = lineup.prepared(name)
    settings, device = prepared.settings, prepared.device
    dtype = dtype_of(settings.autocast or settings.half) or prepared.conditions.dtype
    # A CPU's convolutions may come from a better library than its matmuls. cuDNN's run in TF32
    # by default, which work without any cannot reach.
    convolves = needs_flops and (device.type == "cpu" or calls_cudnn(lineup, name))
    with prepared.entered(), torch.no_grad():
        flags = torch.backends.cuda.matmul, torch.backends.cudnn
        shaping = torch.get_num_threads(), *map(uses_tf32, flags)
        sizes = bandwidth_sizes(device, cached_bytes)
        found = {"bytes": max(peak_bandwidth(device, size, shaping) for size in sizes)}
        if needs_flops:
            found["flops"] = peak_flops(device, dtype, convolves, shaping)
    return found


@dataclass
class Roofline(TimingOption):
    is_on: bool | Formula

    def describe(self, lineup: Lineup, key: str, result: Result) -> None:
        name, known = result.variant, cast(dict[str, float], result.metrics)
        if not evaluate(self.is_on, lineup.scope(name)):
            return
        prepared = lineup.prepared(name)
        amounts = {
            "flops": known.get("flops") or count_flops(lineup, name, result.part),
            "bytes": known.get("bytes") or count_bytes(lineup, name, result.part),
        }
        is_warm = result.settings.get("cache") != "cold"
        fits = is_warm and amounts["bytes"] <= cache_bytes(prepared.device)
        peaks: dict[str, float] = {}
        before = Stalls.now()
        for _ in range(2):
            found = peaks_for(lineup, name, bool(amounts["flops"]), amounts["bytes"] if fits else 0)
            peaks = {kind: max(peak, peaks.get(kind, 0)) for kind, peak in found.items()}
            kind = max(peaks, key=lambda kind: amounts[kind] / peaks[kind])
            if (share := amounts[kind] / peaks[kind] / known["seconds"]) <= 1:
                break
            # A burst of load may have met the peak's measurement.
            peak_flops.cache_clear()
            peak_bandwidth.cache_clear()
        if known.get("busy") or (share > 1 and crowded_among([Stalls.now().since(before)])):
            peak_flops.cache_clear()
            peak_bandwidth.cache_clear()
            result.summary += ", too busy for a roofline"
            return
        bound = "arithmetic" if kind == "flops" else "memory"
        rates = {f"peak_{kind}_per_second": peak for kind, peak in peaks.items()}
        result.metrics = {
            **known,
            "roofline_share": share,
            "bound": bound,
            "fits_cache": fits,
            **rates,
        }
        result.summary += f", {share:.0%} of the {bound} peak of {format_rate(peaks[kind], kind)}"
        result.summary += ", in cache" if fits else ""

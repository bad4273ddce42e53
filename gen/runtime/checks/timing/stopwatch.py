"""Timing a loop of calls on a device."""

import functools
import itertools
import statistics
import time
import types
from collections.abc import Callable

import torch

from ...core.devices import synchronize
from ...core.scope import Formula, Scope
from .side_streams import side_streams_after

Stopwatch = Callable[[Formula, tuple[object, ...], int], float]


def time_on_host(call: Formula, args: tuple[object, ...], calls: int) -> float:
    loop, clock = itertools.repeat(None, calls), time.perf_counter
    began = clock()
    for _ in loop:
        call(*args)
    return clock() - began


def between_events(
    call: Formula, args: tuple[object, ...], calls: int, blocking_cycles: int = 0
) -> tuple[float, bool]:
    """The seconds, and whether all calls were launched before the first began."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with side_streams_after(start) as join:
        if blocking_cycles:
            torch.cuda._sleep(blocking_cycles)
        start.record()
        time_on_host(call, args, calls)
        join()
        end.record()
        was_queued = not start.query()
    end.synchronize()
    # An extension may have left work running on a stream of its own.
    began = time.perf_counter()
    torch.cuda.synchronize()
    straggling = time.perf_counter() - began
    seconds = float(start.elapsed_time(end)) / 1e3
    return seconds + straggling if straggling > 50e-6 else seconds, was_queued


def time_with_events(call: Formula, args: tuple[object, ...], calls: int) -> float:
    return between_events(call, args, calls)[0]


class DeviceStopwatch:
    """The device's own time: calls queue up behind a blocking kernel, which hides their launch."""

    MOST_CYCLES = 2**26  # Some tens of milliseconds.

    def __init__(self) -> None:
        self.cycles, self.was_queued = 2**18, False

    def __call__(self, call: Formula, args: tuple[object, ...], calls: int) -> float:
        seconds, self.was_queued = between_events(call, args, calls, self.cycles)
        if not self.was_queued:
            self.cycles = min(4 * self.cycles, self.MOST_CYCLES)
        return seconds


def time_until_done(
    device: torch.device, call: Formula, args: tuple[object, ...], calls: int
) -> float:
    synchronize(device)
    began = time.perf_counter()
    time_on_host(call, args, calls)
    synchronize(device)
    return time.perf_counter() - began


def stopwatch_for(device: torch.device) -> Stopwatch:
    own: dict[str, Stopwatch] = {"cpu": time_on_host, "cuda": time_with_events}
    return own.get(device.type, functools.partial(time_until_done, device))


@functools.cache
def loop_overhead(arguments: int) -> tuple[float, float]:
    """Seconds that the host's stopwatch adds to a block, and to each call in it."""
    names = tuple(f"a{index}" for index in range(arguments))
    shape: Scope = {"co_argcount": arguments, "co_nlocals": arguments, "co_varnames": names}
    empty = types.FunctionType((lambda: None).__code__.replace(**shape), {})
    per_block = statistics.median(time_on_host(empty, names, 0) for _ in range(101))
    return per_block, min(time_on_host(empty, names, 500) for _ in range(10)) / 500

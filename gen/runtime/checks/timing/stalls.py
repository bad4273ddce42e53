"""Evidence that the machine held the work up. Needs no torch, and tells most on Linux."""

import contextlib
import ctypes
import functools
import glob
import mmap
import operator
import os
import re
import sys
import time
from typing import NamedTuple

# Other threads that use less than this share of the time take no part in the work.
HELPING = 0.05


class Usage(NamedTuple):
    seconds: float
    own_cpu: float  # Of the calling thread.
    all_cpu: float
    waits: int  # How often the calling thread gave up its core.
    page_faults: int

    @classmethod
    def now(cls) -> "Usage":
        if sys.platform != "linux":
            return cls(0, 0, 0, 0, 0)
        import resource

        waits = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        return cls(time.perf_counter(), time.thread_time(), time.process_time(), waits, faults)

    def since(self) -> "Usage":
        return Usage._make(map(operator.sub, self.now(), self))

    @property
    def is_alone(self) -> bool:
        """Then the work stood still exactly while its thread was off the core."""
        return not self.waits and self.all_cpu - self.own_cpu <= HELPING * self.seconds


def numbers_in(path: str, pattern: str) -> list[int]:
    with contextlib.suppress(OSError), open(path, encoding="ascii") as file:
        if found := re.search(pattern, file.read()):
            return list(map(int, found[1].split()))
    return []


def queued_seconds() -> float:
    """So far: how long this process's threads have waited for a core."""
    tasks = glob.glob("/proc/self/task/*/schedstat")
    return sum(sum(numbers_in(path, r"\d+ (\d+)")) for path in tasks) / 1e9


def lost_seconds() -> tuple[float, float]:
    """So far: what this process's threads lost to the machine, and what others got of it."""
    throttled = sum(numbers_in("/sys/fs/cgroup/cpu.stat", r"throttled_usec (\d+)")) / 1e6
    throttled += sum(numbers_in("/sys/fs/cgroup/cpu/cpu.stat", r"throttled_time (\d+)")) / 1e9
    ticks = numbers_in("/proc/stat", r"cpu ((?: \d+){8})") or [0] * 8
    stolen = ticks[7] / 100 / (os.cpu_count() or 1)
    others = sum(ticks[:3]) / 100 - sum(os.times()[:4])
    return queued_seconds() + throttled + stolen, others + throttled + stolen


def trim_heap() -> None:
    """glibc keeps freed memory for as long as anything small lies above it."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def page_fault_seconds() -> float:
    def touch(pages: int = 256) -> float:
        with mmap.mmap(-1, pages * mmap.PAGESIZE, access=mmap.ACCESS_COPY) as memory:
            began = time.perf_counter()
            memory[:: mmap.PAGESIZE] = bytes(pages)
            return (time.perf_counter() - began) / pages

    return min(touch() for _ in range(3))

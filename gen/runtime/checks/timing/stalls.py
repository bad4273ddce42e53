"""Evidence that the machine held the work up. Needs no torch, and tells most on Linux."""

import contextlib
import ctypes
import functools
import glob
import mmap
import operator
import os
import re
import statistics
import sys
import time
from typing import NamedTuple

# Other threads that use less than this share of the time take no part in the work.
HELPING = 0.05
# Above this share of the time lost to others, threads wait for each other more than they work.
CROWDED = 0.2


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


class Stalls(NamedTuple):
    """Seconds so far, or within a span."""

    seconds: float = 0
    queued: float = 0  # For which this process's threads waited for a core.
    withheld: float = 0  # By a hypervisor or a cgroup's limit.
    used: float = 0  # By this process.
    all_used: float = 0

    @classmethod
    def now(cls) -> "Stalls":
        tasks = glob.glob("/proc/self/task/*/schedstat")
        queued = sum(sum(numbers_in(path, r"\d+ (\d+)")) for path in tasks) / 1e9
        throttled = sum(numbers_in("/sys/fs/cgroup/cpu.stat", r"throttled_usec (\d+)")) / 1e6
        throttled += sum(numbers_in("/sys/fs/cgroup/cpu/cpu.stat", r"throttled_time (\d+)")) / 1e9
        ticks = numbers_in("/proc/stat", r"cpu ((?: \d+){8})") or [0] * 8
        withheld = throttled + ticks[7] / 100 / (os.cpu_count() or 1)
        return cls(time.monotonic(), queued, withheld, sum(os.times()[:4]), sum(ticks[:3]) / 100)

    def since(self, before: "Stalls") -> "Stalls":
        return Stalls._make(map(operator.sub, self, before))


def crowded_among(spans: list[Stalls]) -> set[int]:
    """Those in which the work had to share its cores."""
    others = sum(span.all_used - span.used + span.withheld for span in spans)
    # More threads than cores wait for each other too, but that is the work's own doing.
    if others <= CROWDED * sum(span.seconds for span in spans):
        return set()
    return {n for n, s in enumerate(spans) if s.queued + s.withheld >= CROWDED * s.seconds}


def machine_pace() -> float:
    """Of fixed work that owes nothing to torch or the spec."""

    def once() -> float:
        began = time.perf_counter_ns()
        for number in range(30):
            str(number)
        return (time.perf_counter_ns() - began) / 1e9

    return statistics.median(once() for _ in range(12))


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

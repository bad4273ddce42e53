"""The machine's state while rounds ran, and which of them can be trusted. Needs no torch."""

import contextlib
import itertools
import math
import os
import platform
import random
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from .ratios import MIN_REBUILDS
from .stalls import lost_seconds

# Above this share of the time lost to others, threads wait for each other more than they work.
CROWDED = 0.2
# Beyond this multiple of its best, a core is held back, as by the other half of a shared one.
SLOW_PACE = 1.3
PROBE_EVERY, PROBES, CORES_TRIED = 1e-3, 12, 3
REMEMBERED_SECONDS = 24 * 3600

Chosen = dict[int, list[int]]  # Rounds, by rebuild.
Mark = tuple[float, float, float]  # A time, and the `lost_seconds` by then.


@dataclass
class MachineState:
    pace: float = 0  # The calibration's seconds.
    slowness: float = 0  # Against the machine's best, as a log, and 0 unless it is clear.
    is_busy: bool = False


def calibrate() -> float:
    """Fixed work that owes nothing to torch or the spec, and fits in a neighbour's pauses."""
    began = time.perf_counter_ns()
    for number in range(30):
        str(number)
    return (time.perf_counter_ns() - began) / 1e9


def busy_since(began: float, before: tuple[float, float]) -> bool:
    """From the time and the `lost_seconds` of a start."""
    lost = [now - then for now, then in zip(lost_seconds(), before, strict=True)]
    return min(lost) > CROWDED * (time.monotonic() - began) > 0


def crowded_spans(spans: list[tuple[Mark, Mark]]) -> set[int]:
    """Those in which work on several threads had to share its cores."""
    seconds, lost, others = ([new[n] - old[n] for old, new in spans] for n in range(3))
    # More threads than cores wait for each other too, but that is the work's own doing.
    if sum(others) <= CROWDED * sum(seconds):
        return set()
    return {k for k in range(len(spans)) if lost[k] >= CROWDED * seconds[k]}


def best_of_late(own: float) -> float:
    """A core can be slow for all of a process's life, which only an earlier process can tell."""
    key = zlib.crc32(repr((platform.node(), sys.version, sys.base_prefix)).encode())
    with contextlib.suppress(OSError, RuntimeError):  # There may be no home to write to.
        folder = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        path = Path(folder, "specgen", f"pace-{key:08x}")
        with contextlib.suppress(OSError, ValueError):
            is_recent = time.time() < path.stat().st_mtime + REMEMBERED_SECONDS
            if is_recent and 0 < (known := float(path.read_bytes())) <= own:
                return known
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(repr(own).encode())
    return own


@dataclass
class LoadMonitor:
    """This one sees nothing wrong."""

    paces: list[list[float]] = field(default_factory=list)  # By rebuild and round.

    def begin(self) -> None:
        """Before the rounds of a rebuild."""
        self.paces.append([])

    def tick(self, may_probe: bool) -> None:
        """After each round."""
        self.paces[-1].append(0)

    def seek_calm(self) -> None:
        """Before the rounds of unlike work."""

    def slowness(self, pace: float) -> float:
        return 0

    def crowded(self) -> set[int]:
        """The rebuilds in which the work's threads had to share their cores."""
        return set()

    def is_busy(self) -> bool:
        count = len(self.paces)
        return count - len(self.crowded()) < min(MIN_REBUILDS, count / 2)

    def free(self) -> Chosen:
        """All rounds but the crowded ones, unless those leave too few."""
        left_out = set() if self.is_busy() else self.crowded()
        return {k: list(range(len(own))) for k, own in enumerate(self.paces) if k not in left_out}

    def calm(self) -> Chosen:
        """Those of them around which the core ran at its best."""
        found = {
            k: [index for index in rounds if not self.slowness(self.paces[k][index])]
            for k, rounds in self.free().items()
        }
        return {k: rounds for k, rounds in found.items() if rounds}

    def machine_state(self, chosen: Chosen) -> MachineState:
        pace = statistics.median(self.paces[k][index] for k in chosen for index in chosen[k])
        return MachineState(pace, self.slowness(pace), self.is_busy())


class MachineMonitor(LoadMonitor):
    best_pace: ClassVar[float] = math.inf

    def __init__(self, is_alone: Callable[[], bool]) -> None:
        """`is_alone` tells whether every variant works on the calling thread alone."""
        self.paces = []
        self.is_alone, self.probed_at, self.pace = is_alone, 0.0, 0.0
        self.shuffler = random.Random()
        MachineMonitor.best_pace = best_of_late(self.best_pace)
        self.marks: list[Mark] = []

    def probe(self) -> float:
        """For the same share of the time, whatever the length of a round."""
        due = min((time.monotonic() - self.probed_at) / PROBE_EVERY, PROBES)
        times = [calibrate() for _ in range(max(int(due), 1) * PROBES)]
        MachineMonitor.best_pace = min([self.best_pace, *filter(None, times)])
        self.probed_at, self.pace = time.monotonic(), statistics.median(times)
        return self.pace

    def seek_calm(self) -> None:
        """Each core is slowed on its own, so this thread moves to another if that is quicker."""
        if sys.platform != "linux" or not self.is_alone():
            return
        allowed, paces = os.sched_getaffinity(0), {}
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.sched_setaffinity, 0, allowed)
            for core in self.shuffler.sample(sorted(allowed), min(len(allowed), CORES_TRIED)):
                os.sched_setaffinity(0, {core})
                self.probed_at = 0
                paces[core] = self.probe()
            os.sched_setaffinity(0, {min(paces, key=paces.__getitem__)})

    def begin(self) -> None:
        self.paces.append([])
        self.marks.append((time.monotonic(), *lost_seconds()))
        self.probe()

    def tick(self, may_probe: bool) -> None:
        is_due = may_probe and time.monotonic() > self.probed_at + PROBE_EVERY
        self.paces[-1].append(max(self.pace, self.probe()) if is_due else self.pace)

    def slowness(self, pace: float) -> float:
        return math.log(pace / self.best_pace) if pace > SLOW_PACE * self.best_pace else 0

    def machine_state(self, chosen: Chosen) -> MachineState:
        best_of_late(self.best_pace)
        return LoadMonitor.machine_state(self, chosen)

    def crowded(self) -> set[int]:
        marks = [*self.marks, (time.monotonic(), *lost_seconds())]
        return set() if self.is_alone() else crowded_spans(list(itertools.pairwise(marks)))

"""Doing some work in a fork of this process, where that is safe. Needs no torch."""

import contextlib
import ctypes
import json
import os
import random
import select
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

CAN_FORK = sys.platform == "linux"
WATCHDOG = "specgen-watchdog"  # Names a thread that a fork can do without.
STIRRED: list[bytes] = []


def stir_heap() -> None:
    """Forks would share one layout, and with it a steady bias of some percent."""
    sizes = random.Random()
    STIRRED.extend(bytes(sizes.randrange(1, 2000)) for _ in range(sizes.randrange(4000)))
    del STIRRED[::2]


def move_to(core: int | None) -> None:
    """Cores differ in speed for seconds on end. It is not pinned: threads would inherit that."""
    if core is not None and core in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {core})
        os.sched_setaffinity(0, allowed)


def core_for(number: int) -> int | None:
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else [None]
    return cores[(os.getpid() + number) % len(cores)]


def file_places() -> dict[int, int]:
    """A fork shares the place in each open file, but not the buffer that goes with it."""
    found = {}
    for file in set(map(int, os.listdir("/proc/self/fd"))) - {1, 2} if CAN_FORK else ():
        with contextlib.suppress(OSError):
            found[file] = os.lseek(file, 0, os.SEEK_CUR)
    return found


def answer_and_end(work: Callable[[], object], start: int, answer: int) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # When its parent ends.
        if os.read(start, 1):
            stir_heap()
            with open(answer, "w", encoding="ascii") as pipe:
                json.dump(work(), pipe)
    finally:
        os._exit(0)


def in_fork(
    work: Callable[[], object], patience: float, idle: contextlib.AbstractContextManager[object]
) -> Any:
    """What it gives, through JSON; None if it fails, or if the fork would lack other threads.

    The fork is made while `idle` holds.
    """
    with contextlib.suppress(AttributeError):  # OpenMP's threads end, and start again when needed.
        ctypes.CDLL(None).omp_pause_resource_all(1)
    watchdogs = sum(thread.name == WATCHDOG for thread in threading.enumerate())
    with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
        for file, place in file_places().items():
            stack.callback(os.lseek, file, place, os.SEEK_SET)
        (start, go), (answers, answer) = os.pipe(), os.pipe()
        for end in (start, go, answers, answer):
            stack.callback(os.close, end)
        with idle, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
            # Only now, as a BLAS ends its threads on a fork.
            is_alone = len(os.listdir("/proc/self/task")) == 1 + watchdogs
        if not pid:
            answer_and_end(work, start, answer)
        stack.callback(os.waitpid, pid, 0)
        stack.callback(os.kill, pid, signal.SIGKILL)
        os.dup2(start, answer)  # Closes it, so that a fork that fails ends the wait.
        if is_alone and os.write(go, b"+") and select.select([answers], [], [], patience)[0]:
            with open(answers, "rb", closefd=False) as pipe:
                return json.load(pipe)
    return None

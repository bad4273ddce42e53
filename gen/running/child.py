"""One worker process, from its start to its end, however that comes."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from . import worker

# For Python and torch to load, before the spec's own code starts.
START_SECONDS = 300


@dataclass(frozen=True)
class Death:
    """How a child ended, and the index of the variant that it was running, if any."""

    code: int | None  # None if it timed out.
    variant: int | None

    def describe(self, timeout: float) -> str:
        if self.code is None:
            return f"it hung: no progress for {timeout:g} s (see --timeout)"
        if self.code == -signal.SIGKILL:
            return "the process was killed (SIGKILL), most likely for lack of memory"
        if self.code < 0:
            return f"the process crashed: {signal.strsignal(-self.code)} ({signal.Signals(-self.code).name})"
        return f"the process exited with code {self.code}"


def watch_child(
    order: dict[str, Any], timeout: float, is_quiet: bool
) -> Generator[dict[str, Any] | Death, None, None]:
    """The worker's events, and last its Death. Its whole process group ends with this."""
    reader, writer = os.pipe()
    with (
        tempfile.NamedTemporaryFile() as activity,
        open(reader, "rb", buffering=0) as events,
    ):
        activity.write(b"%20d%20d" % (0, -1) + bytes(worker.ACTIVITY_BYTES))
        activity.flush()
        child = subprocess.Popen(
            [sys.executable, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if is_quiet else None,
            pass_fds=[writer],
            start_new_session=True,
        )
        os.close(writer)
        assert child.stdin
        try:
            child.stdin.write(
                json.dumps(order | {"pipe": writer, "activity": activity.name}).encode()
                + b"\n"
            )
            child.stdin.flush()
            pending, ticks, deadline = b"", 0, time.monotonic() + START_SECONDS
            while time.monotonic() < deadline:
                has_ended = child.poll() is not None
                chunk = (
                    events.read(2**20)
                    if select.select([events], [], [], 0.2)[0]
                    else None
                )
                *lines, pending = (pending + (chunk or b"")).split(b"\n")
                yield from map(json.loads, lines)
                if has_ended and not chunk:
                    break
                if chunk == b"":
                    time.sleep(0.02)
                now = int(os.pread(activity.fileno(), 20, 0))
                if now != ticks:
                    ticks, deadline = now, time.monotonic() + timeout
            variant = int(os.pread(activity.fileno(), 20, 20))
            death = Death(child.poll(), None if variant < 0 else variant)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
        yield death

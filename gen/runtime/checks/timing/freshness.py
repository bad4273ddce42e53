"""Noticing work that remembers its inputs, and would be timed on cache hits alone."""

import contextlib
import math

from ...core.errors import FAILURES
from ...values.snapshot import Snapshot
from .blocks import BlockRunner
from .renewal import renewable
from .schedule import LONG_CALL

# A first call on new inputs must be this much slower than a repeat, in each of so many looks.
SLOWER, SLOWER_SECONDS, LOOKS = 1.15, 3e-6, 8


def remembers_inputs(runner: BlockRunner) -> bool:
    first = again = math.inf
    for _ in range(LOOKS):
        old = runner.work, runner.inputs
        if not runner.renew():
            return False
        # Written to before each call, so that all find the inputs equally warm.
        inputs = Snapshot(renewable(runner.prepared.inputs.arguments))
        # Caches take some calls to warm up, so it must also be slower than the repeat before it.
        before = 0.0
        for _ in range(2 if runner.last_seconds < LONG_CALL else 0):
            before = runner.call_once(*old, inputs)
        first = min(first, runner.call_once(runner.work, runner.inputs, inputs))
        again = min(again, max(before, runner.call_once(runner.work, runner.inputs, inputs)))
        if first < SLOWER * again + SLOWER_SECONDS:
            return False
    return True


def look_for_memory(runner: BlockRunner) -> None:
    with contextlib.suppress(*FAILURES):  # What its work raises, it keeps.
        # A replayed graph does the same work whatever the values.
        runner.remembers = "cuda_graph" not in runner.settings and remembers_inputs(runner)
    if not runner.has_drawn_inputs:  # Those are not the spec's, and the work may refuse them.
        runner.error = None
        with contextlib.suppress(*FAILURES):
            runner.take_inputs(runner.prepared.draw)

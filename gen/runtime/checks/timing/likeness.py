"""How unlike two variants' work is. Only unlike work responds differently to the machine."""

import collections
import contextlib
import functools
import sys
import time
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...core.devices import synchronize
from ...core.errors import FAILURES
from .blocks import BlockRunner


class CallCounter(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.counts: collections.Counter[str] = collections.Counter()
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, began = getattr(func, "__name__", ""), time.perf_counter()
        output = func(*args, **kwargs or {})
        synchronize(self.device)
        self.counts[name] += 1
        self.seconds[name] += time.perf_counter() - began
        return output

    def share_unlike(self, other: "CallCounter") -> float:
        """Of its time, that in the functions which the other calls more or less often."""
        apart = sum(self.seconds[k] for k in self.counts if self.counts[k] != other.counts[k])
        return apart / (sum(self.seconds.values()) or 1)


def mix_of(runner: BlockRunner) -> CallCounter:
    counter = CallCounter(runner.prepared.device)
    with contextlib.suppress(*FAILURES), contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # Or it would compile anew, with the counter inside.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(runner.prepared.entered())
        for snapshot in filter(None, (runner.inputs, runner.state)):
            snapshot.restore()
        with counter:
            runner.plain_work.call(*runner.plain_work.arguments())
    return counter


def unlikeness_of(runners: dict[str, BlockRunner]) -> dict[str, float]:
    """To the first: from 0 for the same calls under the same settings, to 1."""
    if len(runners) < 2:
        return {}
    (_, first), *others = runners.items()
    found, usual = {}, functools.cache(lambda: mix_of(first))
    for name, runner in others:
        found[name] = 1.0
        # Two builds of one model differ steadily, and a rebuild keeps what a backend built.
        is_here = all(one.prepared.variant.side.is_here for one in (runner, first))
        if is_here and ways_of(runner) == ways_of(first) and first.prepared.backend.name == "eager":
            mix = mix_of(runner)
            found[name] = min(1, mix.share_unlike(usual()) + usual().share_unlike(mix))
    return found


def ways_of(runner: BlockRunner) -> tuple[object, ...]:
    prepared = runner.prepared
    return prepared.describe(), prepared.device, prepared.backend.name

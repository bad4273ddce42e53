"""How unlike two variants' work is. Only unlike work responds differently to the machine."""

import collections
import contextlib
import functools
import sys
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...core.errors import FAILURES
from .blocks import BlockRunner


class CallCounter(TorchFunctionMode):
    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts[getattr(func, "__name__", "")] += 1
        return func(*args, **kwargs or {})


def mix_of(runner: BlockRunner) -> dict[str, float]:
    """Each torch function's share of the calls that it makes."""
    counter = CallCounter()
    with contextlib.suppress(*FAILURES), contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # Or it would compile anew, with the counter inside.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(runner.prepared.entered())
        for snapshot in filter(None, (runner.inputs, runner.state)):
            snapshot.restore()
        with counter:
            runner.plain_work.call(*runner.plain_work.arguments())
    return {name: count / counter.counts.total() for name, count in counter.counts.items()}


def unlikeness_of(runners: dict[str, BlockRunner]) -> dict[str, float]:
    """To the first: from 0 for the same calls under the same settings, to 1."""
    if len(runners) < 2:
        return {}
    (_, first), *others = runners.items()
    found, usual = {}, functools.cache(lambda: mix_of(first))
    for name, runner in others:
        found[name] = 1.0
        if ways_of(runner) == ways_of(first):
            mix = mix_of(runner)
            apart = sum(abs(mix.get(key, 0) - usual().get(key, 0)) for key in mix.keys() | usual())
            found[name] = min(1, apart)
    return found


def ways_of(runner: BlockRunner) -> tuple[object, ...]:
    prepared = runner.prepared
    return prepared.describe(), prepared.device, prepared.backend.name, prepared.variant.options

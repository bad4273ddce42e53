"""Splitting the cost of one call among the modules and the user's lines that it went through."""

import bisect
import collections
import contextlib
import functools
import statistics
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...core.errors import is_users
from ...core.sites import OPTIMIZER, Modules, Site, intercepted, is_in_torch

Meter = Callable[[], float]


class SiteMeter:
    """What the meter counts between two changes of site goes to the earlier."""

    def __init__(self, meter: Meter) -> None:
        self.meter, self.site = meter, Site()
        self.spent: dict[Site, float] = collections.defaultdict(float)
        self.changes: collections.Counter[Site] = collections.Counter()
        self.frames: collections.Counter[Site] = collections.Counter()
        self.numbers, self.makers = [0], [self.site]  # Of the backward's nodes, and their sites.
        self.callers: list[Site] = []
        self.last = meter()

    def begin(self) -> None:
        """What went before was set-up."""
        for table in (self.spent, self.changes, self.frames):
            table.clear()
        self.last = self.meter()

    def move(self, site: Site, *_: object) -> None:
        self.spent[self.site] += self.meter() - self.last
        self.changes[self.site] += 1
        self.numbers.append(torch._C._autograd._get_sequence_nr())
        self.makers.append(site)
        self.site = site
        self.last = self.meter()

    def around_module(self, path: str, call: Any, args: Any, kwargs: Any) -> Any:
        caller = self.site
        self.move(Site(path, *caller[1:]))
        output = call(*args, **kwargs)
        self.move(caller)
        return output

    def follow_backward(self, outputs: Any) -> None:
        """Each node is put down to the site at which its number was given out."""
        self.move(self.site)
        seen, waiting = set(), [getattr(output, "grad_fn", None) for output in outputs]
        while waiting:
            if (node := waiting.pop()) and node not in seen and not hasattr(node, "variable"):
                seen.add(node)
                maker = self.makers[bisect.bisect_right(self.numbers, node._sequence_nr()) - 1]
                node.register_prehook(
                    functools.partial(self.move, maker._replace(is_backward=True))
                )
                waiting += [following for following, _ in node.next_functions]
        self.last = self.meter()

    def on_call(self, frame: types.FrameType, event: str, arg: object) -> Any:
        self.frames[self.site] += 1
        name = frame.f_code.co_name
        if is_own := is_users(frame, frame.f_lineno) and not is_in_torch(frame.f_code.co_filename):
            self.callers.append(self.site)
        elif name == "_engine_run_backward":
            self.callers.append(self.site)
            self.follow_backward(frame.f_locals["t_outputs"])
        elif name == "step" and isinstance(frame.f_locals.get("self"), torch.optim.Optimizer):
            self.callers.append(self.site)
            self.move(Site(OPTIMIZER))
        else:
            return None
        frame.f_trace_lines = is_own
        return self.on_line

    def on_line(self, frame: types.FrameType, event: str, arg: object) -> Any:
        site = self.site
        if event == "return":
            self.move(self.callers.pop())
        elif event == "line":
            self.move(Site(site.module, frame.f_code.co_filename, frame.f_lineno, site.is_backward))
        return self.on_line

    @contextlib.contextmanager
    def tracing(self, modules: Modules, by_line: bool = True) -> Iterator["SiteMeter"]:
        before = sys.gettrace()
        with intercepted(modules, self.around_module):
            sys.settrace(self.on_call if by_line else before)
            try:
                yield self
            finally:
                sys.settrace(before)
            self.move(Site())

    def own_cost(self) -> dict[Site, float]:
        per_change, per_frame = tracing_cost()
        return {k: self.changes[k] * per_change + self.frames[k] * per_frame for k in self.spent}


@functools.cache
def tracing_cost() -> tuple[float, float]:
    """The seconds that a change of site leaves inside the measured times, and a Python call."""

    def lines(count: int) -> None:
        for _ in range(count):
            pass

    def calls(count: int) -> None:
        for _ in range(count):
            lines(0)

    def cost(work: Callable[[int], None], count: int = 300) -> float:
        extras = []
        for _ in range(15):
            with SiteMeter(time.perf_counter).tracing({}) as tracer:
                tracer.begin()
                work(count)
            began = time.perf_counter()
            work(count)
            extras.append(sum(tracer.spent.values()) - (time.perf_counter() - began))
        return statistics.median(extras) / max(count, tracer.changes.total())

    as_users = types.FunctionType(lines.__code__.replace(co_filename="calibration"), {})
    return cost(as_users), cost(calls)

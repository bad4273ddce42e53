"""Inside a worker: timing each operator or module that the baseline calls."""

import collections
import keyword
import math
import statistics
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ..runtime.checks.timing.blocks import BlockRunner
from ..runtime.checks.timing.stopwatch import time_until_done
from ..runtime.core.devices import synchronize
from ..runtime.core.errors import FAILURES
from ..runtime.core.lineup import Check, Lineup
from ..runtime.core.results import Result
from ..runtime.core.settings import SETTING_NAMES
from ..runtime.core.sites import Modules, intercepted
from ..runtime.values.kinds import is_plain
from ..runtime.values.signatures import named_arguments, tensors_among
from .calls import CallSeen, Fill, TensorSeen

TAKEN = {*SETTING_NAMES, "model", "device", "output", "expected", "calls", "path", "backend"}
FEWEST_ROUNDS, SECONDS = 7, 3


def takes_any_floats(func: Any, args: Any, kwargs: Any) -> bool:
    """As a square root or a norm's variance does not."""

    def drawn(tensor: torch.Tensor) -> torch.Tensor:
        return torch.randn_like(tensor) if tensor.is_floating_point() else tensor.clone()

    try:
        args, kwargs = tree_map_only(torch.Tensor, drawn, (args, kwargs))
        return all(tensor.isfinite().all() for tensor in tensors_among(func(*args, **kwargs)))
    except FAILURES:
        return False


def describe_tensor(tensor: torch.Tensor, keeps_range: bool) -> TensorSeen:
    """Random values that the call can take, such as indices in range and offsets in order."""
    flat, is_float = tensor.detach().flatten(), tensor.is_floating_point()
    fill: Fill = "bool" if tensor.dtype == torch.bool else "normal"
    ends: list[float] = [0, 1]
    if len(flat) and fill != "bool" and not tensor.is_complex():
        low, high = flat.min().item(), flat.max().item()
        if not is_float:
            is_ascending = tensor.dim() == 1 and low < high and bool((flat.diff() >= 0).all())
            fill, ends = "ascending" if is_ascending else "range", [low, high + 1]
        elif keeps_range and math.isfinite(high - low):
            fill, ends = "range", [low, high if high > low else low + 1e-3 * (abs(low) or 1)]
    return TensorSeen(
        shape=list(tensor.shape),
        strides=list(tensor.stride()),
        is_dense=tensor.is_contiguous(),
        dtype=str(tensor.dtype).removeprefix("torch."),
        fill=fill,
        range=ends,
    )


def is_data(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(is_data, value))
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def describe_call(
    subject: str, callee: str, args: dict[str, Any], kwargs: Any, keeps_range: bool
) -> CallSeen:
    seen = CallSeen(
        subject=subject,
        text="",
        tensors={},
        values={},
        build="",
        seconds=0,
        whole_seconds=0,
        obstacle="",
    )

    def spell(name: str, value: Any) -> str:
        name = "x" if name == "self" else name
        name += "_" if name in TAKEN or keyword.iskeyword(name) else ""
        if isinstance(value, torch.Tensor) and is_plain(value):
            seen["tensors"][name] = describe_tensor(value, keeps_range)
        elif is_data(value):
            seen["values"][name] = value
        elif isinstance(value, (list, tuple)):
            return f"[{', '.join(spell(f'{name}{i}', item) for i, item in enumerate(value))}]"
        elif isinstance(value, torch.device):
            return "device"
        elif isinstance(value, float):
            return f'float("{value}")'
        elif value is None or isinstance(
            value, (str, torch.dtype, torch.layout, torch.memory_format)
        ):
            return repr(value).replace("{", "{{").replace("}", "}}")
        else:
            seen["obstacle"] = f"its {name} is a {type(value).__name__}"
        return f"{{{name}}}"

    words = [spell(*item) for item in args.items()]
    words += [f"{name}={spell(name, value)}" for name, value in kwargs.items()]
    seen["text"] = f"{callee}({', '.join(words)})"
    return seen


def launch_and_wait(device: torch.device) -> tuple[float, float]:
    """The seconds of the least operator among many, and what waiting for it alone adds."""
    if device.type == "cpu":
        return 0, 0
    least, stopwatch = torch.ones(1, device=device).neg_, partial(time_until_done, device)
    launch = min(stopwatch(least, (), 100) for _ in range(5)) / 100
    alone = statistics.median(stopwatch(least, (), 1) for _ in range(31))
    return launch, max(alone - launch, 0)


class Stopwatches(TorchDispatchMode):
    """The first round describes each call; later ones time it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device = device
        self.calls: dict[tuple[str, int], CallSeen] = {}
        self.times: dict[tuple[str, int], list[tuple[float, float]]] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self.launch, self.wait = launch_and_wait(device)
        # For each call that is under way, those inside it: as on the clock, and less the waits.
        self.inner: list[list[tuple[float, float]]] = []

    def timed(self, name: str, describe: Callable[[], CallSeen], call: Callable[[], Any]) -> Any:
        self.counts[name] += 1
        if (key := (name, self.counts[name])) not in self.calls:
            self.calls[key], self.times[key] = describe(), []
        self.inner.append([])
        synchronize(self.device)
        began = time.perf_counter()
        output = call()
        synchronize(self.device)
        took = time.perf_counter() - began
        inner = self.inner.pop()
        # A wait outlasts most kernels. There is one at its end, and one before each inner call.
        own = max(took - sum(t + self.wait for t, _ in inner) - self.wait, self.launch)
        whole = own + sum(net for _, net in inner)
        self.times[key].append((own, whole))
        if self.inner:
            self.inner[-1].append((took, whole))
        return output

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, name = partial(func, *args, **kwargs or {}), func.overloadpacket.__name__
        if (
            func.is_view
            or "empty" in name
            or name == "_unsafe_view"
            or func.namespace == "profiler"
        ):
            return call()

        def describe() -> CallSeen:
            named = named_arguments(func, args, {})
            keeps_range = not takes_any_floats(func, args, kwargs or {})
            return describe_call(name, f"torch.ops.{func}", named, kwargs or {}, keeps_range)

        return self.timed(name, describe, call)

    def around_module(self, modules: Modules, path: str, call: Any, args: Any, kwargs: Any) -> Any:
        def describe() -> CallSeen:
            named = {f"x{index or ''}": value for index, value in enumerate(args)}
            given = {name: value for name, value in kwargs.items() if value is not None}
            seen = describe_call(type(modules[path]).__name__, "model", named, given, False)
            seen["values"]["path"] = path
            shapes = [weight.shape for weight in modules[path].parameters()]
            seen["build"] = f"{zlib.crc32(repr((modules[path], shapes)).encode()):x}"
            return seen

        return self.timed(path, describe, partial(call, *args, **kwargs))

    def found(self) -> Iterator[CallSeen]:
        for key, seen in self.calls.items():
            own, whole = zip(*self.times[key], strict=True)
            yield seen | {
                "seconds": statistics.median(own),
                "whole_seconds": statistics.median(whole),
            }


@dataclass
class Capture(Check):
    name = "capture"
    by: str = "operator"

    def fill(self, lineup: Lineup, result: Result) -> None:
        # Eagerly, as a backend has no operators to see.
        prepared = lineup.prepare(result.variant, lineup.case.settings(result.variant))
        prepared.start(lineup.case.draw())
        runner, watches = BlockRunner(prepared, result.part), Stopwatches(prepared.device)
        model = prepared.weights.model
        own = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
        wholes, end = list[float](), time.monotonic() + SECONDS
        while len(wholes) < FEWEST_ROUNDS or time.monotonic() < end:
            wholes.append(runner.call_once(runner.work, runner.inputs))
            watches.counts.clear()
            with runner.entered():
                args = runner.work.arguments()
                by_module = intercepted(own, partial(watches.around_module, own))
                with watches if self.by == "operator" else by_module:
                    runner.work.call(*args)
        result.metrics = {"seconds": statistics.median(wholes), "calls": list(watches.found())}
        result.settings = prepared.describe()

    def run(self, lineup: Lineup) -> Iterator[Result]:
        (phase,) = lineup.phases(())
        yield lineup.attempt(lineup.baseline, self, phase, partial(self.fill, lineup))

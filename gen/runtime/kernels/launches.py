"""Every launch of a Triton kernel: counted, and on the CPU compiled for a GPU and interpreted."""

import collections
import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..core.errors import LIBRARIES, Limit, Refusal, Skip
from ..core.kernels import INTERPRETED, Kernels, KernelUse
from ..core.patches import Attributes, replace_attributes
from ..script.report import format_pairs
from .addresses import LaunchMemory
from .compiling import Uncompilable, compile_for_a_gpu, patched_with
from .interpreting import InterpretedLaunch, unwatched
from .sources import backward_kernels, file_of_kernel, kernels_within_reach, titles_of, triton_part

OLDEST_TRITON = 3, 6


def is_on_cpu(args: Any, kwargs: Any) -> bool:
    held = (getattr(one, "base", one) for one in tree_leaves([args, kwargs]))
    return {one.device.type for one in held if hasattr(one, "data_ptr")} == {"cpu"}


def undo_triton_interpret() -> None:
    """Under that variable, `triton.jit` makes functions that cannot be compiled."""
    knobs, tensor = triton_part("knobs").runtime, triton_part("language").tensor
    if "triton.runtime.interpreter" in sys.modules and knobs.interpret:
        kind = triton_part("runtime.interpreter").InterpretedFunction
        # The first base gives it the layout that a change of class needs.
        bases = type("Laid", kind.__bases__[:1], {}), triton_part("runtime.jit").JITFunction
        compilable = type("JITFunction", bases, {})
        for one in [one for one in gc.get_objects() if type(one) is kind]:
            one.__class__ = compilable
            one.__init__(one.fn, **one.kwargs)
            if one.fn.__module__.startswith("triton.") and hasattr(tensor, one.fn.__name__):
                setattr(tensor, one.fn.__name__, one)
    knobs.interpret = False


def untraced(function: Any) -> Any:
    """With no GPU, Dynamo takes a kernel for plain Python, and would trace the interpreter."""

    def call(*args: Any, **kwargs: Any) -> Any:
        is_loaded = "torch._dynamo" in sys.modules
        return (torch.compiler.disable(function) if is_loaded else function)(*args, **kwargs)

    return call


class EveryKey(dict[object, object]):
    """An autotuner's cache that has one config for all keys."""

    def __contains__(self, key: object) -> bool:
        return True

    def __getitem__(self, key: object) -> object:
        return dict.__getitem__(self, None)


@dataclass
class LaunchTally:
    most: collections.Counter[str] = field(default_factory=collections.Counter)
    now: collections.Counter[str] = field(default_factory=collections.Counter)
    called: set[str] = field(default_factory=set)
    picked: dict[str, str] = field(default_factory=dict)  # In words, by kernel.
    configs: int = 1
    is_interpreted: bool = False
    has_backward: bool = False  # Whether one has launched a kernel.
    within_reach: list[Any] | None = None
    of_backward: list[Any] = field(default_factory=list)


class TritonKernels(Kernels):
    def __init__(self, defined: Sequence[str] = ()) -> None:
        self.defined, self.trial = tuple(defined), 0
        self.tallies: dict[str, LaunchTally] = collections.defaultdict(LaunchTally)
        self.tally = LaunchTally()
        self.usual: Attributes = {}

    def start(self) -> None:
        if self.usual or not find_spec("triton"):
            return
        jit, tuner = triton_part("runtime.jit").JITFunction, triton_part("runtime").Autotuner
        self.version = tuple(map(int, sys.modules["triton"].__version__.split(".")[:2]))
        if self.version >= OLDEST_TRITON:
            undo_triton_interpret()
        self.usual_launch, self.usual_tuning = jit.run, tuner.run
        self.usual = replace_attributes(
            {
                (jit, "run"): untraced(self.launch),
                (tuner, "run"): untraced(self.tune),
            }
        )

    def stop(self) -> None:
        replace_attributes(self.usual)
        self.usual = {}

    def end_case(self) -> None:
        self.tallies.clear()

    def turn_to(self, variant: str, trial: int, is_new: bool = False) -> None:
        self.tally, self.trial = self.tallies[variant], trial
        if is_new:
            self.tally.now.clear()
            self.tally.picked.clear()

    @contextlib.contextmanager
    def timed(self, variant: str, device: str) -> Iterator[None]:
        if self.tallies[variant].is_interpreted:
            raise Limit(INTERPRETED)
        with patched_with({} if device == "cpu" else self.usual):  # Counting would cost time.
            yield
        if self.tallies[variant].is_interpreted:
            raise Limit(INTERPRETED)

    def use_by(self, variant: str, code: list[object]) -> KernelUse:
        own = self.tallies[variant]
        if own.within_reach is None:
            own.within_reach = kernels_within_reach(code) if self.usual else []
            own.of_backward = backward_kernels(code) if own.within_reach else []
        users = (one for one in own.within_reach if not LIBRARIES.search(file_of_kernel(one)))
        return KernelUse(
            dict(own.most),
            own.is_interpreted,
            own.configs,
            "; ".join(own.picked.values()),
            titles_of(own.within_reach),
            titles_of([] if own.has_backward else own.of_backward),
            tuple(sorted({one.fn.__name__ for one in users} - own.called)),
        )

    def interpret(self, kernel: Any, grid: Any, args: Any, kwargs: Any) -> None:
        name = kernel.fn.__name__
        if self.version < OLDEST_TRITON:
            raise Skip("without a GPU, kernels need Triton {}.{} or later".format(*OLDEST_TRITON))
        try:
            with unwatched():
                compile_for_a_gpu(kernel, self.usual_launch, args, kwargs)
            launch = InterpretedLaunch(kernel, LaunchMemory(self.is_strict), self.tally.called)
            self.tally.is_interpreted = True
            launch.run(grid, args, kwargs)
        except (Refusal, Skip) as error:
            error.args = (f"in {self.tally.picked.get(name, f'the kernel {name}')}, {error}",)
            raise

    def launch(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        found, name = None, kernel.fn.__name__
        if not is_on_cpu(args, kwargs):
            found = self.usual_launch(kernel, *args, grid=grid, warmup=warmup, **kwargs)
            self.tally.called |= {one.fn.__name__ for one in kernels_within_reach([kernel])}
        elif warmup:
            raise Skip(f"the `warmup` of the kernel {name} needs a GPU")
        else:
            self.interpret(kernel, grid, args, kwargs)
        self.tally.now[name] += not warmup
        self.tally.has_backward |= torch._C._current_autograd_node() is not None
        self.tally.most |= self.tally.now
        return found

    def tune(self, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Each trial takes another config. The first also has runs of tuning before it, as on a GPU."""
        if len(tuner.configs) < 2 or not is_on_cpu(args, kwargs):
            return self.usual_tuning(tuner, *args, **kwargs)
        tuner.nargs, name = dict(zip(tuner.arg_names, args, strict=False)), tuner.base_fn.__name__
        configs: dict[str, Any] = {}  # Warps and stages are nothing to the interpreter.
        for one in (pruned := list(tuner.prune_configs(kwargs))):
            own = {k: v for k, v in one.all_kwargs().items() if k in tuner.arg_names}
            configs.setdefault(format_pairs(own), one)
        self.tally.configs = max(self.tally.configs, len(configs))
        while True:
            words = list(configs)[self.trial % len(configs)]
            config, how = configs.pop(words), [f"with {words}"] if words else []
            how += [] if self.trial else ["after autotuning's own runs"]
            if how:
                self.tally.picked[name] = f"the kernel {name}, {', '.join(how)}"
            try:
                return self.run_config(tuner, [config] * len(pruned[:2]), args, kwargs)
            except Uncompilable as error:
                if not (error.is_asserted and configs):
                    raise

    def run_config(self, tuner: Any, copies: list[Any], args: Any, kwargs: Any) -> Any:
        """Triton does not tune over a single config, so it gets two."""

        def run_once(call: Any, quantiles: object) -> list[float]:
            counts = self.tally.now.copy(), self.tally.most.copy()
            call()
            self.tally.now, self.tally.most = counts
            return [0, 0, 0]

        given = {"cache": EveryKey({None: copies[0]}) if self.trial else {}, "cache_results": False}
        given |= {"prune_configs": lambda _: copies, "do_bench": run_once}
        with patched_with({(tuner, key): value for key, value in given.items()}):
            return self.usual_tuning(tuner, *args, **kwargs)

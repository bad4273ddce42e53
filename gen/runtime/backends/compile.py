"""The compile backend: torch.compile, with proof that a graph ran."""

import contextlib
import functools
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..core.backend import BackendMetrics, Bound
from ..core.errors import FAILURES, Refusal
from ..core.prepared import Prepared
from ..core.scope import Formula, Scope
from .building import BuildingBackend, CallWith, GraphFacts


def own_copy(function: Formula, suffix: int) -> Formula:
    """Dynamo keeps compiled code by code object, and what it learnt of shapes by name."""
    if not isinstance(function, types.FunctionType):
        return function
    code = function.__code__.replace(co_name=f"{function.__name__}_{suffix}")
    rest = function.__globals__, None, function.__defaults__, function.__closure__
    copied = types.FunctionType(code, *rest)
    copied.__kwdefaults__ = function.__kwdefaults__
    return copied


class CompileBackend(BuildingBackend):
    name = "compile"
    is_opaque = True

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self.code: list[str] = []
        self.breaks: dict[str, None] = {}
        self.break_places: set[tuple[str, int]] = set()
        self.draws_random: bool | None = None
        self.proven: set[bool] = set()
        self.key = False
        self.cuda_graph_skips = 0

    @property
    def draws_like_eager(self) -> bool:
        """Only while compared: what is timed has Inductor's own, faster, generator."""
        return self.prepared.is_compared and bool(self.draws_random)

    def compile(self, target: Any) -> Any:
        options, key = self.options(), self.key
        backend, dynamic = options.pop("backend", "inductor"), options.get("dynamic")
        chosen = options.pop("mode", None), options.pop("options", None), dynamic
        # The same objects that torch.compile makes of its arguments.
        inner: Any = (
            torch._TorchCompileInductorWrapper(*chosen)
            if backend == "inductor"
            else torch._TorchCompileWrapper(backend, *chosen)
        )
        is_recorded = (
            getattr(inner, "config", {}).get("triton.cudagraphs") or backend == "cudagraphs"
        )
        self.replays_graphs = bool(is_recorded) and self.prepared.device.type == "cuda"

        def record(graph: torch.fx.GraphModule, inputs: list[Any], **extra: Any) -> Any:
            self.graphs += 1
            self.code.append(graph.code.strip())
            self.proven.add(key)
            cause: Any = graph.compile_subgraph_reason
            if cause.graph_break:
                self.break_places |= {(f.filename, f.lineno) for f in cause.user_stack[-1:]}
            return inner(graph, inputs, **extra)

        return torch.compile(target, backend=record, **options)

    def compiled(self, make_target: Callable[[int], Any], run_eagerly: Callable[[], Any]) -> Any:
        if self.prepared.is_compared and self.draws_random is None:
            self.draws_random = True
            with contextlib.suppress(*FAILURES):
                self.draws_random = self.example(run_eagerly, ()).draws_random
        self.key = self.draws_like_eager
        if self.key not in self.built:
            self.built[self.key] = self.compile(make_target(id(self) + self.key))
        return self.built[self.key]

    def wrap_call(self, function: Formula, named: Scope) -> Bound:
        args, make_target = tuple(named.values()), functools.partial(own_copy, function)
        return self.compiled(make_target, lambda: function(*args)), args

    def wrap_model(self, model: Any, call_with: CallWith) -> Any:
        return self.compiled(lambda suffix: model, lambda: call_with(model))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        from torch._dynamo import config as dynamo
        from torch._inductor import config as inductor

        # Inductor builds the thread count into kernels, but keys its cache only on this.
        changes: Scope = {"cpp.threads": torch.get_num_threads()}
        changes |= {"fallback_random": True} if self.draws_like_eager else {}
        # Past the limit Dynamo would run eagerly, without a word.
        strict = dynamo.patch(
            suppress_errors=False, fail_on_recompile_limit_hit=True, recompile_limit=256
        )
        with strict, inductor.patch(changes):
            yield

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        from torch._dynamo.utils import counters

        before = {kind: counters[kind].copy() for kind in ("graph_break", "inductor")}
        graphs, began = self.graphs, time.perf_counter()
        yield
        breaks, events = (counters[kind] - before[kind] for kind in before)
        self.breaks |= dict.fromkeys(breaks)
        self.cuda_graph_skips += events["cudagraph_skips"]
        if events["fxgraph_cache_miss"] or events["fxgraph_cache_bypass"]:
            self.cache = "cold"
        elif events["fxgraph_cache_hit"] and self.cache != "cold":
            self.cache = "warm"
        if self.graphs > graphs or events["fxgraph_cache_miss"] or events["fxgraph_cache_hit"]:
            self.compile_seconds += time.perf_counter() - began
        if self.key not in self.proven:
            told = ["nothing was compiled, so this would run eagerly"]
            told += [reason.splitlines()[0] for reason in list(self.breaks)[:1]]
            raise Refusal(": ".join(told))

    def metrics(self) -> BackendMetrics:
        # Dynamo's own count has each break again for every frame that it unwinds.
        breaks = max(len(self.breaks), len(self.break_places))
        found: BackendMetrics = {**super().metrics(), "graph_breaks": breaks}
        if self.replays_graphs:
            found["cuda_graph_skips"] = self.cuda_graph_skips
        return found

    def graph(self) -> GraphFacts:
        reasons = [" ".join(reason.partition("Hint:")[0].split()) for reason in self.breaks]
        return {"code": "\n\n".join(self.code), "break_reasons": reasons}

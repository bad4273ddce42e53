"""Replaying work as a CUDA graph, which leaves out the cost of launching it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ...core.errors import FAILURES, Skip
from ...core.prepared import Work
from ...core.scope import Formula, Scope, evaluate
from .blocks import BlockRunner
from .check import TimingOption
from .side_streams import side_streams_after


def record_graph(call: Callable[[], Any], pool: Any) -> tuple[torch.cuda.CUDAGraph, Any]:
    """On the current stream, with what the call gave."""
    graph, stream, start = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Event()
    raised: BaseException | None = None
    try:
        # Work on a stream that is not tied to the capture would run once, and never be replayed.
        with torch.cuda.graph(graph, pool=pool, stream=stream), side_streams_after(start) as join:
            start.record()
            try:
                output = call()
            except FAILURES as error:
                raised = error
                raise
            join()
    except FAILURES as error:
        # Only a capture that ends takes the generator out of its capturing state.
        with contextlib.suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
            fill_graph()
        raise raised or error from None  # The end of a broken capture raises too, and tells less.
    return graph, output


def fill_graph() -> None:
    """An empty one draws a warning."""
    torch.zeros(1, device="cuda")


def capture_graph(work: Work) -> Work:
    def set_up() -> tuple[object, ...]:
        fill_graph()
        return work.arguments()

    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    stream.wait_stream(torch.cuda.current_stream())
    # Around the captures too: where the end of one raises, torch leaves its stream current.
    with torch.cuda.stream(stream):
        for _ in range(3):  # Capture needs its lazy set-up done, on the stream that it will use.
            work.call(*work.arguments())
        before, args = record_graph(set_up, pool) if work.setup else (None, work.args)
        timed = record_graph(lambda: work.call(*args), pool)[0]
    if before is None:
        return Work(timed.replay)

    def replay_setup(held: object = args) -> tuple[()]:
        before.replay()
        return ()

    return Work(timed.replay, setup=replay_setup)


@dataclass
class CudaGraph(TimingOption):
    is_on: bool | Formula

    def apply(self, runner: BlockRunner, scope: Scope) -> None:
        if not evaluate(self.is_on, scope):
            return
        if runner.prepared.device.type != "cuda":
            hint = 'to time both, set it to device.type == "cuda"'
            raise Skip(f"cuda_graph needs CUDA; {hint}")
        runner.capture, runner.settings["cuda_graph"] = capture_graph, True
        runner.rebuild()

"""Replaying work as a CUDA graph, which leaves out the cost of launching it."""

from dataclasses import dataclass

import torch

from ...core.errors import Skip
from ...core.prepared import Work
from ...core.scope import Formula, Scope, evaluate
from .blocks import BlockRunner
from .check import TimingOption


def capture_graph(work: Work) -> Work:
    # Capture needs its lazy set-up done, on the stream that it will use.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work.call(*work.arguments())
    torch.cuda.current_stream().wait_stream(stream)

    before, timed = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    pool, args = torch.cuda.graph_pool_handle(), work.args
    if work.setup:
        with torch.cuda.graph(before, pool=pool, stream=stream):
            args = work.setup()
            torch.zeros(1, device="cuda")  # An empty graph draws a warning.
    with torch.cuda.graph(timed, pool=pool, stream=stream):
        work.call(*args)

    def replay_setup(held: object = args) -> tuple[()]:
        before.replay()
        return ()

    return Work(timed.replay, setup=replay_setup if work.setup else None)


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

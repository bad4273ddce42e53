"""A step's time against a plain loop's; with --full, the memory of a full-size run."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

from driving import lineup_of, load_script, measure_process
from plain_loops import reid_step
from support import ROOT, build_script

SPEC = """
inputs: {x: [16, %(width)d], target: [16, %(width)d]}
model: [{repeat: 4, layers: ["nn.Linear(%(width)d, %(width)d)", nn.ReLU()]}]
call: model(x)
threads: 1
train:
  loss: F.mse_loss(output, target)
  optimizer: torch.optim.SGD(model.parameters(), lr=1e-3)
checks: {timing: }
"""


class PlainLoop:
    is_alone = True

    def __init__(self, width):
        self.width = width
        self.rebuild()

    def rebuild(self):
        self.model = nn.Sequential(
            *(m for _ in range(4) for m in (nn.Linear(self.width, self.width), nn.ReLU()))
        )
        self.batch = torch.randn(16, self.width), torch.randn(16, self.width)

    def run(self, calls):
        model, (x, target) = self.model, self.batch
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        began = time.perf_counter()
        for _ in range(calls):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), target)
            loss.backward()
            optimizer.step()
        return time.perf_counter() - began


def step_times():
    torch.set_num_threads(1)
    for width in (64, 512):
        with tempfile.TemporaryDirectory() as folder:
            script = load_script(build_script(folder, SPEC % {"width": width}))
        runners = script.Timing().make_runner(lineup_of(script), "eager", "step"), PlainLoop(width)
        ours, plain = series = [script.Series(runner) for runner in runners]
        script.Schedule(series, 3.0).measure()
        ratio = script.Speedup.of(ours.samples, plain.samples, 0).value
        print(
            f"| Step of a 4-layer MLP of width {width} ({script.format_seconds(plain.seconds)}) | 1.03 | {ratio:.3f} |"
        )


def full_size_memory():
    ours = measure_process(
        ROOT / "generated/training/reid.py", "--device", "cpu", "--out", tempfile.mkdtemp()
    )
    plain = measure_process(Path(__file__), "--plain")
    print(
        f"| Peak memory of `training/reid` at full size ({plain[1] / 1000:.1f} GB) | 1.25 | {ours[1] / plain[1]:.2f} |"
    )


if __name__ == "__main__" and "--plain" in sys.argv:
    step = reid_step((64, 3, 256, 128), torch.linspace(5, 624, 64).long())
    for _ in range(5):
        step()
elif __name__ == "__main__":
    print("| Measure (and the plain loop's) | Target ratio | Measured |\n|---|---|---|")
    full_size_memory() if "--full" in sys.argv else step_times()

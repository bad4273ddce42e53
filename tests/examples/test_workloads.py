"""The training workloads against plain loops."""

import json
import runpy
from pathlib import Path

import pytest
import torch

from plain_loops import functional_losses, reid_step
from support import ROOT, run_script

pytestmark = pytest.mark.slow

REID = ROOT / "generated/training/reid.py"
SMALL = ("--device", "cpu", "--batch", 8, "--height", 64, "--width", 32)


@pytest.mark.exhaustive
def test_every_style_follows_the_plain_loop_for_1000_steps(tmp_path):
    done = run_script(
        ROOT / "generated/training/functional.py", "--check", "loss_curve", folder=tmp_path
    )
    assert len(done.results) == 5 and "step  200:" in done.printed
    plain = functional_losses(1000)
    for result in done.results:
        assert result["metrics"]["losses"] == pytest.approx(plain, rel=1e-3)


@pytest.mark.parametrize(
    ("targets", "labels", "optimizer", "fused"),
    [
        ("spaced", [5, 93, 181, 270, 358, 447, 535, 624], "Adam", "false"),
        ("grouped", [5] * 4 + [624] * 4, "SGD", "true"),
    ],
)
def test_reid_follows_the_plain_loop(tmp_path, targets, labels, optimizer, fused):
    # A low rate, as a random ResNet-50 makes rounding errors grow quickly.
    (tmp_path / "settings").write_text("--rate 1e-6 --bias-rate-factor 2\n--steps 9\n")
    args = [
        f"@{tmp_path}/settings",
        "--steps",
        3,
        "--targets",
        targets,
        "--optimizer",
        optimizer,
        "--fused",
        fused,
    ]
    done = run_script(REID, *SMALL, *args, "--check", "loss_curve", folder=tmp_path)
    step = reid_step((8, 3, 64, 32), torch.tensor(labels), optimizer, 1e-6, 2)
    losses, triplets = zip(*(step() for _ in range(3)), strict=True)
    assert done.results[0]["metrics"]["losses"] == pytest.approx(losses, rel=2e-3)
    assert (triplets[0] > 0) == (targets == "grouped")


def test_reid_loads_a_checkpoint_and_traces_a_whole_step(tmp_path):
    script = runpy.run_path(ROOT / "specs/training/reid_model.py")
    backbone = script["ResNet50"](1)
    assert sum(weight.numel() for weight in backbone.parameters()) == 23_508_032
    torch.save({k: v * 0 for k, v in backbone.state_dict().items()}, tmp_path / "zeros.pt")
    args = [
        "--checkpoint",
        tmp_path / "zeros.pt",
        "--steps",
        1,
        "--batch",
        2,
        "--height",
        16,
        "--width",
        16,
    ]
    done = run_script(REID, *SMALL, *args, "--set", "amp=O1", "autocast=bfloat16", folder=tmp_path)
    # With no features: ln 751, the margin, and 0.0005 times about 2048.
    assert done.results[0]["metrics"]["losses"] == pytest.approx([6.621 + 0.3 + 1.024], abs=0.1)
    (trace,) = done.results[1]["files"]
    assert "-cpu-O1-bfloat16-" in trace
    names = {event.get("name") for event in json.loads(Path(trace).read_text())["traceEvents"]}
    assert names >= {
        "aten::conv2d",
        "ConvolutionBackward0",
        "Optimizer.step#Adam.step",
        "Optimizer.step#SGD.step",
    }


def test_fused_embedding_updates_equal_sgd(tmp_path):
    done = run_script(
        ROOT / "generated/training/table_batched.py", "--budget", 0.05, folder=tmp_path
    )
    assert [r["status"] for r in done.results] == ["pass"] * 4
    assert done.metric("fbgemm", "timing/step", "checked") is True

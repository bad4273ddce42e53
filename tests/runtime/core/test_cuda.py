"""Needs only torch, pytest and the committed scripts, so it runs on a bare GPU machine."""

import runpy
import time

import pytest
import torch

from support import ROOT, run_script

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SCRIPT = ROOT / "generated/learn/cuda_graph.py"
HARNESS = ROOT / "generated/_harness.py"


def test_unary_embeddings_with_a_cold_cache(tmp_path):
    done = run_script(
        ROOT / "generated/unary.py", "--device", "cuda", "--repeats", 100, folder=tmp_path
    )
    assert done.code == 0
    assert done.status("gather", "equivalence/gradients") == "pass"
    assert done.one("gather", "timing/backward")["settings"]["cache"] == "cold"


def test_every_phase_replays_as_a_graph(tmp_path):
    done = run_script(SCRIPT, "--device", "cuda", "--strict", folder=tmp_path)
    assert done.code == 0
    assert [r["settings"]["cuda_graph"] for r in done.results if r["check"] == "timing"] == [
        True
    ] * 6


def test_work_left_on_another_stream_is_waited_for():
    side, finished = torch.cuda.Stream(), torch.cuda.Event()

    def elsewhere():
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            finished.record()

    seconds = runpy.run_path(str(HARNESS))["time_with_events"](elsewhere, (), 1)
    assert finished.query() and seconds > 0.01


def test_views_keep_their_layout_on_the_device():
    base = torch.randn(4, 6)
    whole, part = runpy.run_path(str(HARNESS))["Copier"](torch.device("cuda"), torch.float16).tree(
        [base, base[1:, ::2]]
    )
    whole.zero_()
    assert part.is_cuda and part.stride() == (6, 2) and not part.any()


def test_device_time_leaves_out_the_launches():
    harness, x = runpy.run_path(str(HARNESS)), torch.ones(8, device="cuda")

    def slow_launch():
        time.sleep(2e-4)
        x.neg()

    stopwatch = harness["DeviceStopwatch"]()
    device = [stopwatch(slow_launch, (), 5) for _ in range(6)][-1]
    assert stopwatch.was_queued and device < 5e-4 < harness["time_with_events"](slow_launch, (), 5)

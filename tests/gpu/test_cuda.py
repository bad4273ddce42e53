"""Pieces of the committed harness that mean nothing without a GPU."""

import runpy
import time

import pytest
import torch

from support import ROOT

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
HARNESS = ROOT / "generated/_harness.py"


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


def test_a_failed_capture_leaves_the_stream_and_the_generator_usable():
    harness, x = runpy.run_path(str(HARNESS)), torch.ones(8, device="cuda")
    usual = torch.cuda.current_stream()
    with pytest.raises(RuntimeError, match="not permitted when stream is capturing"):
        harness["capture_graph"](harness["Work"](lambda: x.sum().item()))
    assert torch.cuda.current_stream() == usual and torch.randn(8, device="cuda").any()
    harness["capture_graph"](harness["Work"](x.neg_)).call()
    assert x.tolist() == [1] * 8  # Three calls to warm up, and the replay.

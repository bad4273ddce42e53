"""No check gives a ratio for wrong, remembered or unfinished work."""

import pytest

RATIOS = {"timing": "speedup", "latency": "p50_ratio"}
SPEC = """
threads: 1
imports: [import time]
code: |
  KEPT = {}

  def slow(x):
      time.sleep(0.001)
      return x * 2

  def remembering(x):
      if (key := tuple(x.tolist())) not in KEPT:
          KEPT[key] = slow(x)
      return KEPT[key]

data: {item: "[torch.randn(4) for _ in range(3)]"}
inputs: {x: item}
variants: {plain: {call: slow(x)}, mine: {call: "%s"}}
checks: {equivalence: , timing: {repeats: 10}, latency: {requests: 30}}
"""


def ratios_of(done):
    own = [r for r in done.results if r["variant"] == "mine" and r["check"] in RATIOS]
    return [result["metrics"].get(RATIOS[result["check"]]) for result in own]


@pytest.mark.slow
def test_wrong_work_gets_none(run):
    assert ratios_of(run(SPEC % "x * 3")) == [None, None]


@pytest.mark.slow
def test_right_work_gets_both(run):
    assert None not in ratios_of(run(SPEC % "x + x"))


def test_remembering_work_is_timed_on_inputs_that_it_has_not_seen(run):
    done = run(SPEC % "remembering(x)")
    for part, seconds in (("timing/forward", "seconds"), ("latency/latency", "p50")):
        assert done.metric("mine", part, "remembers")
        assert done.metric("mine", part, seconds) > 0.001


@pytest.mark.slow
def test_latency_ends_on_endless_data(run):
    done = run("""
        imports: [import itertools]
        data: {item: itertools.count()}
        inputs: {x: "torch.full([2], item)"}
        call: x + 1
        checks: {latency: }
        """)
    assert done.metric("eager", "latency/latency", "requests") == 2000
    assert "the data has no length" in done.printed

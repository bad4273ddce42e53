"""Quality judges every item and every output."""

import random

import pytest

from specgen.runtime.checks.scores import change_interval

PART = "quality/quality"
SPEC = """
code: |
  def work(x, item, big=1e4, small=1e-4, ids=0, at=None):
      is_hit = at in (None, item)
      return x * 1e4, x[:2] * (small if is_hit else 1e-4), x.argsort() + ids * is_hit
data: {item: "%s"}
inputs: {x: [16]}
variants:
  plain: {call: "work(x, item)"}
  mine: {call: "work(x, item, %s)", lossy: %s}
checks: {%s}
"""


@pytest.mark.parametrize("mistake", ["small=-1e-4", "ids=1"])
@pytest.mark.parametrize(
    ("is_lossy", "checks"),
    [(False, "equivalence: , quality: "), (True, "quality: {assert: [relative_error.max < 0.01]}")],
)
@pytest.mark.sampled
def test_one_output_of_one_late_item_fails_it(run, mistake, is_lossy, checks):
    done = run(SPEC % ("range(12)", f"{mistake}, at=9", is_lossy, checks))
    assert done.code == 1 and done.status("mine", PART) == "fail"
    assert "item 9" in (reason := done.reason("mine", PART)) or "worst_item 9" in reason


def test_an_assertion_on_the_output_holds_on_all_items(run):
    checks = "quality: {assert: ['output[2].equal(expected[2])']}"
    done = run(SPEC % ("range(12)", "ids=1, at=9", True, checks))
    assert done.reason("mine", PART).startswith("on item 9, assert")


@pytest.mark.parametrize("assertion", ["cosine", "cosine.min >= -1", "cosine.min", "cosine != 0"])
def test_an_assertion_that_cannot_be_false_proves_nothing(run, assertion):
    done = run(SPEC % ("range(4)", "", True, f"quality: {{assert: ['{assertion}']}}"))
    assert done.code in (1, 3) and done.status("mine", PART) != "pass"


def test_a_nan_names_its_own_item(run):
    done = run(SPEC % ("range(12)", "small=torch.nan, at=7", True, "quality: "))
    assert done.reason("mine", PART).endswith("is NaN on item 7")


@pytest.mark.parametrize("data", ["ONCE", "Loader()"])
def test_data_that_can_be_read_only_once_is_never_shortened(run, data):
    once = "  ONCE = iter(range(12))\n  class Loader:\n      __iter__ = lambda self: ONCE\ndata:"
    done = run((SPEC % (data, "", False, "equivalence: , quality: ")).replace("data:", once))
    assert done.code == 1 and "once" in done.printed


def test_top1_of_one_logit_is_refused(run):
    done = run("""
        inputs: {x: [8, 1]}
        variants: {plain: {call: x}, mine: {call: -x, lossy: true}}
        checks: {quality: {metrics: {top1: }, assert: [top1.mean == 1]}}
        """)
    assert done.code == 1


def test_three_unchanged_items_do_not_prove_that_nothing_dropped():
    assert change_interval([1, 1, 1], [1, 1, 1])[1] < -0.5
    assert -0.01 < change_interval([1, 0] * 500, [1, 0] * 500)[1] < 0


@pytest.mark.parametrize(("count", "drop"), [(5, 0.1), (20, 0.05), (100, 0.01), (100, 0.2)])
def test_the_interval_of_a_change_holds_the_true_change(count, drop):
    chance, held = random.Random(0), 0
    for _ in range(200):
        own = [float(chance.random() > drop) for _ in range(count)]
        _, low, high = change_interval(own, [1.0] * count)
        held += low <= -drop <= high
    assert held >= 186

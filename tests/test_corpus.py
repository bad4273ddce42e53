"""One seed of the corpus, without its slow backends. `make bench` runs all of it."""

import pytest

from corpus import BUGS, CORRECT, verdict_of

# Whether one of that net's ReLUs flips depends on the CPU and threads; see docs/method.md.
QUICK_PAIRS = [
    p
    for p in CORRECT + BUGS
    if p.family != "backend" and "convnet(12, nn.ReLU)" not in str(p)
]


@pytest.mark.parametrize(
    "pair",
    QUICK_PAIRS,
    ids=lambda pair: pair.family,
)
def test_verdict(run, pair):
    verdict = verdict_of(result["status"] for result in run(pair.spec()).results)
    is_below_rounding = "1e-06, 'stale'" in str(pair)
    assert verdict == (
        "inconclusive" if is_below_rounding else "fail" if pair.is_bug else "pass"
    ), str(pair)

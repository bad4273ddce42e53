"""One seed of the corpus, without its slow backends. `make bench` runs all of it."""

import pytest

from corpus import BUGS, CORRECT, verdict_of

pytestmark = pytest.mark.slow
QUICK_PAIRS = [pair for pair in CORRECT + BUGS if pair.family != "backend"]


@pytest.mark.parametrize("pair", QUICK_PAIRS, ids=lambda pair: pair.family)
@pytest.mark.one_in(4)
def test_verdict(run, pair):
    verdict = verdict_of(result["status"] for result in run(pair.spec()).results)
    allowed = {"fail"} if pair.is_bug else {"pass"}
    if "1e-06, 'stale'" in str(pair):
        allowed = {"inconclusive"}  # The change is below rounding.
    if "convnet(12, nn.ReLU)" in str(pair):
        allowed.add("inconclusive")  # Whether a ReLU flips depends on CPU and threads.
    assert verdict in allowed, str(pair)

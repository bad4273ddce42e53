"""One seed of the corpus, without its slow backends. `make bench` runs all of it."""

import pytest

from corpus import BUGS, CORRECT, verdict_of


@pytest.mark.parametrize(
    "pair",
    [p for p in CORRECT + BUGS if p.family != "backend"],
    ids=lambda pair: pair.family,
)
def test_verdict(run, pair):
    verdict = verdict_of(result["status"] for result in run(pair.spec()).results)
    is_below_rounding = "1e-06, 'stale'" in str(pair)
    assert verdict == (
        "inconclusive" if is_below_rounding else "fail" if pair.is_bug else "pass"
    ), str(pair)

"""The decision alone, on evidence that is made by hand."""

import pytest
import torch

from specgen.runtime.judge.evidence import ROUNDING, Evidence, Rule
from specgen.runtime.judge.learning import problem_in_progress
from specgen.runtime.judge.verdict import judge_leaf


def drawn(seed=0, dtype=torch.float32):
    return torch.randn(64, 64, generator=torch.Generator().manual_seed(seed)).to(dtype)


@pytest.mark.parametrize("dtype", ROUNDING)
def test_the_resolution_is_where_a_wrong_factor_begins_to_fail(dtype):
    b = drawn(dtype=dtype)
    resolution = judge_leaf(Evidence(b, b.clone()), Rule()).resolution

    def judged(error):
        return judge_leaf(Evidence(b, (b.double() * (1 + error)).to(dtype)), Rule())

    assert judged(resolution / 2).is_pass and judged(2 * resolution).problem


def test_runs_make_room_only_where_they_move():
    b, spread = drawn(), torch.zeros(64, 64)
    spread[0] = 1e-3
    runs = [b + (spread + 1e-7) * drawn(seed) for seed in range(1, 17)]
    honest = b + (spread + 1e-7) * drawn(20)
    assert judge_leaf(Evidence(b, honest), Rule()).problem
    assert judge_leaf(Evidence(b, honest, runs), Rule()).is_pass
    honest[1, 1] += 1e-3
    assert "at [1, 1]" in judge_leaf(Evidence(b, honest, runs), Rule()).problem


def test_no_spread_makes_a_gross_error_a_pass():
    runs = [drawn() + drawn(seed) for seed in range(1, 17)]
    found = judge_leaf(Evidence(drawn(), drawn() + drawn(20), runs), Rule())
    assert not found.problem and "rounding alone moves it as far" in found.doubt


def test_a_variant_may_be_nearer_to_the_exact_value():
    exact, b = drawn().double(), drawn() + 1e-4 * drawn(1)
    assert judge_leaf(Evidence(b, exact.float(), exact=exact), Rule()).is_pass
    assert judge_leaf(Evidence(b, (2 * b - exact).float(), exact=exact), Rule()).problem


def test_a_variant_cannot_excuse_itself_by_being_unstable():
    b = drawn()
    runs = [b + 1e-6 * drawn(seed) for seed in range(1, 17)]

    def judged(spread):
        actual, *own = (b + spread * drawn(seed) for seed in range(20, 29))
        return judge_leaf(Evidence(b, actual, runs, own), Rule())

    assert judged(3e-6).is_pass and judged(1e-4).problem


def test_a_loss_must_fall_about_as_far():
    falling = torch.tensor([1, 0.999, 0.998])
    assert not problem_in_progress(falling, falling + 1e-4, [], Rule())
    assert "changes by 0 over 3 steps" in problem_in_progress(falling, torch.ones(3), [], Rule())

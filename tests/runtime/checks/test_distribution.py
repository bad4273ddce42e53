import pytest
import torch

from specgen.runtime.checks.distribution.two_samples import SampleTests

SPEC = """
code: |
  def top_p(logits, inclusive=True):
      chances, order = logits.softmax(-1).sort(descending=True)
      kept = chances.cumsum(-1) - chances * inclusive <= 0.9
      return order.gather(-1, (chances * kept).multinomial(1))[:, 0]

  def gumbel(logits, shape):
      return (logits - torch.empty(shape).exponential_().log()).argmax(-1)

  MASKS = []

  def reusing(x, calls):
      MASKS.append(MASKS[-1] if len(MASKS) %% calls else torch.rand_like(x) > 0.5)
      return x * MASKS[-1] * 2

  def rounded(x, noise):
      return ((x.view(torch.int32) + noise) & -65536).view(torch.float32).bfloat16()
inputs: {x: [4, 20]}
threads: 1
variants:
  first: {call: "%s"}
  mine: {call: "%s"}
checks: {distribution: {draws: %d}}
"""
WHERE = "distribution/distribution"
SAMPLE, DROP = "x.softmax(-1).multinomial(1)[:, 0]", "F.dropout(x, 0.1)"
BITS = "rounded(x, torch.randint(%d, x.shape, dtype=torch.int32))"


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("first", "mine"),
    [
        (SAMPLE, "gumbel(x, x.shape)"),
        (DROP, "x / 0.9 * (torch.rand_like(x) >= 0.1)"),
        ("x + torch.randn_like(x)", "x + torch.special.ndtri(torch.rand_like(x).clamp(min=1e-9))"),
        (BITS % 65536, "rounded(x, (torch.rand_like(x) * 65536).int())"),
        ("F.dropout(x.repeat(9, 9), 0.1)", "F.dropout(x.repeat(9, 9).T.contiguous(), 0.1).T"),
    ],
)
def test_another_way_to_the_same_distribution_passes(run, first, mine):
    found = run(SPEC % (first, mine, 3000))
    assert found.code == 0 and 0 < found.metric("mine", WHERE, "resolution") < 0.2


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("first", "mine", "told"),
    [
        ("top_p(x)", "top_p(x, False)", "in 0.00% of the calls"),
        ("F.dropout(x)", "reusing(x, 10 ** 9)", "output["),
        ("F.dropout(x)", "reusing(x, 2)", "1 call(s) before"),
        (SAMPLE, "gumbel(x, 20)", "output["),
        (DROP, "F.dropout(x, 0.1) * 0.9", "output["),
        (BITS % 65536, "x.bfloat16()", "output["),
        ("x.bfloat16()", BITS % 65536, "output["),
        ("torch.randn_like(x)", "torch.randn_like(x).clamp(-2, 2)", "output["),
        (
            "F.dropout(x.repeat(9, 9))",
            "F.dropout(x.repeat(9, 9)).index_fill(1, torch.tensor(77), 0)",
            "77]",
        ),
        (SAMPLE, f"{SAMPLE}[:3]", "it gives {'output': [3]}"),
    ],
)
def test_another_distribution_fails(run, first, mine, told):
    found = run(SPEC % (first, mine, 3000))
    assert found.status("mine", WHERE) == "fail" and told in found.reason("mine", WHERE)


def test_a_distance_of_a_twentieth_over_a_hundred_classes_is_found(run):
    weights = "(1 + %g * (torch.arange(100) %% 2 * 2 - 1)).multinomial(1)"
    assert run(SPEC % (weights % 1e-9, weights % 0.1, 10_000)).code == 1


@pytest.mark.parametrize(
    ("first", "draws", "told"),
    [(SAMPLE, 20, "raise `draws`"), ("x * 2", 3000, "mode: train"), ("x.log()", 3000, "NaN")],
)
def test_what_shows_nothing_is_not_proven(run, first, draws, told):
    found = run(SPEC % (first, first, draws))
    assert found.code == 3 and told in found.reason("mine", WHERE)


@pytest.mark.slow
@pytest.mark.parametrize(("sign", "status"), [("+", "pass"), ("-", "fail")])
def test_the_ids_of_a_large_vocabulary_are_no_ranges(run, sign, status):
    draw = "torch.searchsorted(x, torch.rand(1))"
    text = f"""
    let: {{logits: 2 * torch.randn(32000)}}
    inputs: {{x: logits.softmax(0).cumsum(0), y: ({sign}logits).softmax(0).cumsum(0)}}
    variants: {{first: {{call: "{draw}"}}, mine: {{call: "{draw.replace("(x", "(y")}"}}}}
    checks: {{distribution: }}
    """
    assert run(text).status("mine", WHERE) == status


def test_a_pass_makes_a_speed_up_checked(run):
    text = (SPEC % (SAMPLE, "gumbel(x, x.shape)", 3000)).replace(
        "checks: {", "checks: {timing: {repeats: 9}, "
    )
    assert run(text).metric("mine", "timing/forward", "checked") is True


def test_the_p_values_are_no_smaller_than_chance_makes_them():
    torch.manual_seed(0)
    least = [
        min(SampleTests(*torch.randint(8, (2, 400, 3)).double(), list("abc")).signs()).p_value
        for _ in range(200)
    ]
    assert sum(p < 0.025 for p in least) <= 10

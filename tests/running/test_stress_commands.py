import re
import shlex
from pathlib import Path

import pytest

from support import write_spec

PAIR = """
    params: {rows: 4, n: 16}
    inputs: {x: [rows, n]}
    variants:
      a: {call: x.softmax(1)}
      <b>: {call: "x.exp() / x.exp().sum(1, True)"}
    checks: {equivalence: }
    """


@pytest.mark.slow
def test_the_flag_adds_the_check_for_one_run_and_reports_show_it(run_suite, specgen):
    write_spec("specs", PAIR)
    done = run_suite("--stress")
    assert done.status("<b>", "stress/values") == "fail"
    assert specgen("build", "--check", "specs").exit_code == 0
    flags = done.metric("<b>", "stress/values", "replay")
    markdown = specgen("report", "r.json").output
    assert re.search(r"\| fail \| pass \d+/\d+ \|", markdown) and f"    {flags}" in markdown
    page = specgen("report", "r.json", "--format", "html").output
    assert "<th>layouts</th>" in page and "&lt;b&gt;" in page and "x scaled by 100" in page
    assert [r["status"] for r in run_suite(*shlex.split(flags)).results] == ["fail"]


@pytest.mark.parametrize(
    ("mishap", "told"), [("os.abort()", "SIGABRT"), ("time.sleep(99)", "hung")]
)
@pytest.mark.slow
def test_a_crash_is_a_finding_with_its_input(run_suite, mishap, told):
    write_spec(
        "specs",
        f"""
        imports: [import os, import time]
        params: {{n: 8}}
        inputs: {{x: [n]}}
        variants:
          a: {{call: x * 2}}
          b: {{call: "{mishap} if n == 1 else x + x"}}
        checks: {{stress: {{parts: [sizes, layouts], trials: 4}}}}
        """,
    )
    done = run_suite("--timeout", 3)
    assert re.match(f"with n=1: .*{told}", done.reason("b", "stress/sizes"))
    assert done.status("b", "stress/layouts") == "pass"


KEPT = "code: 'KEPT = {}'"
NORM = "model: nn.LayerNorm(n)"
BACKWARD = """code: |
  class Twice(torch.autograd.Function):
      forward = staticmethod(lambda ctx, x: x * 2)
      backward = staticmethod(lambda ctx, g: g.as_strided(g.shape, (g.shape[1], 1)) * 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "baseline", "variant", "more", "shown"),
    [
        ("values", "x.softmax(1)", "x.exp() / x.exp().sum(1, True)", "", "scaled(x, 100"),
        ("values", "twice", "twice.clamp(max=50)", "", "remake_inputs(x)"),
        ("values", "xs[0]", "xs[0].clamp(max=50)", "dtype: bfloat16", "tree_flatten(xs)"),
        ("values", "model(x)", "model(x.clamp(max=50))", "model: nn.Linear(n, 3)", "fork_rng"),
        ("sizes", "x.sum(1)", "x[:, :16].sum(1)", "", "n = 17"),
        ("layouts", "x.flatten()", "x.view(-1)", "dtype: float16", "transposed(x)"),
        ("layouts", "x * 2", "Twice.apply(x.contiguous())", BACKWARD, "strided(t)"),
        ("weights", "model(x)", "F.layer_norm(x, (n,), model.weight)", NORM, "only=["),
        ("calls", "x * 2", "KEPT.setdefault(x, x * 2)", KEPT, ".copy_("),
        ("calls", "x * 2", "KEPT.setdefault(x.shape, x + 0).copy_(x * 2)", KEPT, "held"),
        ("calls", "x * n", "x * vars(model).setdefault('first', n)", "model: nn.ReLU()", "n = "),
    ],
)
def test_a_repro_shows_the_counterexample(specgen, part, baseline, variant, more, shown):
    spec = write_spec(
        ".",
        f"""
params: {{rows: 4, n: 16}}
inputs: {{x: [rows, n], twice: 2 * x, xs: "[torch.randn(3), 1]"}}
variants: {{a: {{call: "{baseline}"}}, b: {{call: "{variant}"}}}}
{more}
checks:
  equivalence: {{gradients: {more == BACKWARD}}}
  stress: {{parts: [{part}], inputs: [xs]}}
""",
    )
    done = specgen("repro", spec, "--check", "stress", "-o", "repro.py")
    assert done.exit_code == 0, done.output
    text = Path("repro.py").read_text("utf-8")
    assert shown in text and f"stress/{part}" in text and "specgen" not in text.split("\n", 1)[1]


def test_a_repro_prefers_a_counterexample_to_a_pass(specgen):
    spec = write_spec(
        ".", PAIR.replace("equivalence: ", "equivalence: , stress: {parts: [values]}")
    )
    assert "shows fail" in specgen("repro", spec).output

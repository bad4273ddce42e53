"""Results that look right and are wrong, and the other way round."""

import json
from functools import partial

import pytest
import torch

from support import QUICK


def spec_of(baseline, options=None, top=None, **variants):
    calls = {"a": baseline} | variants
    named = {k: v if isinstance(v, dict) else {"call": v} for k, v in calls.items()}
    shared = {"inputs": {"x": [8, 16]}} | (top or {})
    return json.dumps(shared | {"variants": named, "checks": {"equivalence": options}})


@pytest.mark.parametrize("norm", ["nn.BatchNorm1d(16)", "nn.LayerNorm(16)", "nn.GroupNorm(2, 16)"])
def test_ignoring_constant_weights_is_in_doubt(run, norm):
    bare = norm.replace(
        ")", ", elementwise_affine=False)" if "Layer" in norm else ", affine=False)"
    )
    done = run(
        spec_of("model(x)", top={"model": norm}, same="model(x + 0)", bare=f"{bare}.eval()(x)")
    )
    assert (done.status("same"), done.status("bare")) == ("pass", "inconclusive")
    assert {"weight", "bias"} <= set(done.metric("bare", "equivalence/output", "shaken"))


def test_constants_are_shaken_in_the_baselines_own_model(run):
    code = "class Plain(nn.LayerNorm):\n  def forward(self, x): return F.layer_norm(x, (16,))"
    own = {"same": {"model": "nn.LayerNorm(16)"}, "plain": {"model": "Plain(16)"}}
    done = run(spec_of({"model": "nn.LayerNorm(16)"}, top={"code": code}, **own))
    assert (done.status("same"), done.status("plain")) == ("pass", "inconclusive")


@pytest.mark.parametrize("seed", range(4))
def test_other_signs_in_float64_excuse_nothing(run, seed):
    vectors = "torch.linalg.eigh(x @ x.t()).eigenvectors"
    top = {"inputs": {"x": [48, 96]}, "seed": seed}
    done = run(spec_of(vectors, top=top, off=f"{vectors} * 1.04", flipped=f"-{vectors}"))
    assert done.status("off") == "fail"
    assert done.status("flipped") != "pass" and "`output`" in done.reason("flipped")


def test_top_level_output_settles_signs_and_a_variant_may_have_its_own(run):
    own = {"call": "x * 2", "output": "output.abs() / 2"}
    done = run(spec_of("x", top={"output": "output.abs()"}, flipped="-x", own=own, wrong="x * 2"))
    assert [r["status"] for r in done.results] == ["pass", "pass", "fail"]


@pytest.mark.parametrize(
    ("option", "baseline", "same", "other"),
    [
        ("aliases", "x.t()", "x.permute(1, 0)", "x.t().clone()"),
        ("aliases", "[x + 1] * 2", "[1 + x] * 2", "[x + 1, x + 1]"),
        ("bitwise", "x.relu() * 0 + x.relu()", "x.relu()", "torch.where(x > 0, x, -0.0)"),
        ("bitwise", "x * 2", "x + x", "x * 2.0000002"),
    ],
)
@pytest.mark.sampled
def test_stricter_options(run, option, baseline, same, other):
    assert run(spec_of(baseline, other=other)).status("other") == "pass"
    done = run(spec_of(baseline, {option: True}, same=same, other=other))
    assert (done.status("same"), done.status("other")) == ("pass", "fail")


def test_a_model_made_from_an_input_still_meets_a_second_trial(run):
    code = "KEPT = []\ndef cached(m, x):\n  KEPT.append(m(x))\n  return KEPT[0]"
    top = {"model": "nn.Linear(x.shape[1], 4)", "code": code}
    done = run(spec_of("model(x)", top=top, same="model(x + 0)", cached="cached(model, x)"))
    assert (done.status("same"), done.status("cached")) == ("pass", "fail")


def test_a_model_may_hold_an_inputs_values(run):
    own = {"model": "(lambda mean: lambda x: x - mean)(x.mean(0))"}
    assert run(spec_of("x - x.mean(0)", own=own)).status("own") == "pass"


def test_an_assertion_meets_every_trial_and_shows_what_it_compared(run):
    top = {
        "code": "import itertools\nDRAWS = itertools.count(1)",
        "inputs": {"x": "next(DRAWS) * 1.5"},
    }
    done = run(spec_of("x", {"assert": ["0 < abs(output) < 2"]}, top))
    assert done.status("a") == "fail"
    assert "in trial 2" in done.reason("a") and "compared 3 and 2" in done.reason("a")


@pytest.mark.parametrize(
    "made",
    [
        "torch.rand(8, generator=g)|torch.Generator().manual_seed(1)",
        "torch.tensor(g.random(8))|np.random.default_rng(1)",
        "torch.tensor(g.rand(8))|np.random.RandomState(1)",
        "torch.tensor(g.random())|random.Random(1)",
    ],
)
@pytest.mark.parametrize("section", ["let", "inputs"])
@pytest.mark.sampled
def test_generators_of_the_users_own_start_alike(run, made, section):
    call, generator = made.split("|")
    top = {
        "imports": ["import numpy as np", "import random"],
        "inputs": {},
        section: {"g": generator},
    }
    done = run(spec_of(call, top=top, same=f"{call} + 0", later=f"({call}, {call})[1]"))
    assert (done.status("same"), done.status("later")) == ("pass", "fail")
    assert "random numbers" in done.reason("later")


def test_a_zero_gradient_equals_none(run):
    top = {"inputs": {"x": [8], "y": [8]}}
    lost = "x + (y - y.detach())"
    done = run(spec_of("x + 0 * y", {"gradients": True}, top, none="x + 0", lost=lost))
    assert done.status("none", "equivalence/gradients") == "pass"
    assert done.status("lost", "equivalence/gradients") == "fail"


def test_backward_goes_through_an_own_input_that_is_overwritten(run):
    done = run(
        """
        inputs: {x: [8, 16]}
        variants:
          a: {call: x.relu()}
          b: {inputs: {y: x.clone()}, call: y.relu_()}
          wrong: {inputs: {y: x.clone()}, call: y.sigmoid_()}
        checks: {equivalence: , timing: {phases: [backward]}}
        """,
        *QUICK,
    )
    assert (
        done.status("b", "equivalence/gradients") == done.status("b", "timing/backward") == "pass"
    )
    assert done.status("wrong", "equivalence/gradients") == "fail"


def test_a_baseline_with_unordered_sums_widens_the_yardstick(run):
    code = (
        "import random\nORDER = random.SystemRandom()\n"
        "def atomic(x): return sum(ORDER.sample(list(x), len(x)))"
    )
    top = {"code": code, "inputs": {"x": [2000, 64]}}
    done = run(spec_of("atomic(x)", top=top, same="x.sum(0)", wrong="x[1:].sum(0)"))
    assert (done.status("same"), done.status("wrong")) == ("pass", "fail")


def test_large_tensors_are_judged_in_every_chunk(run):
    top = {"inputs": {"x": [3, 2**18 + 5]}, "code": "def bump(y):\n  y[2, -1] += 0.01\n  return y"}
    done = run(spec_of("x * 3", top=top, same="x + x + x", wrong="bump(x + x + x)"))
    assert done.status("same") == "pass"
    assert "1 of 786,447 elements differ; the worst, at [2, 262148]" in done.reason("wrong")


def test_what_work_cannot_change_is_not_copied(run):
    code = "class Words:\n  def __deepcopy__(self, memo): raise SystemError\n  size = 2"
    top = {"code": code, "let": {"words": "Words()"}}
    assert run(spec_of("x * words.size", top=top, b="x + x")).status("b") == "pass"


def test_a_failed_variant_lets_go_of_its_tensors(run):
    code = (
        "import weakref\nHELD = []\ndef fail(x):\n  big = x * 2\n  HELD.append(weakref.ref(big))\n"
        "  raise MemoryError"
    )
    later = "x if all(held() is None for held in HELD) else -x"
    done = run(spec_of("x", top={"code": code}, fails="fail(x)", later=later))
    assert (done.status("fails"), done.status("later")) == ("error", "pass")


@pytest.mark.parametrize(
    ("setting", "flag"),
    [
        ("deterministic", "torch.are_deterministic_algorithms_enabled()"),
        ("cudnn_benchmark", "torch.backends.cudnn.benchmark"),
        ("tf32", "torch.backends.cuda.matmul.fp32_precision == 'tf32'"),
    ],
)
def test_a_setting_holds_for_its_variant_alone(run, setting, flag):
    on = {"call": f"x * ({flag})", setting: True}
    done = run(spec_of("x", on=on, off=f"x * (not {flag})"))
    assert [r["status"] for r in done.results] == ["pass", "pass"]


def test_tf32_goes_with_the_newer_flags(run, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    flag = "torch.backends.cuda.matmul.fp32_precision"
    off = {"call": f"x * ({flag} == 'ieee')", "tf32": False}
    done = run(spec_of("x", off=off, after=f"x * ({flag} == 'tf32')"))
    assert [r["status"] for r in done.results] == ["pass", "pass"]


def test_a_swept_name_that_is_now_a_setting_stays_a_param_where_it_is_used(run):
    flag = "torch.are_deterministic_algorithms_enabled()"
    sweep = "sweep: {deterministic: [true, false]}\n"
    as_param = (
        f"call: '[deterministic, {flag}]'\nchecks: {{equivalence: {{assert: ['not output[1]']}}}}"
    )
    assert "fail" not in [r["status"] for r in run(sweep + as_param).results]
    as_setting = f"call: 1 + {flag}\nchecks: {{equivalence: {{assert: [output == 1]}}}}"
    assert [r["status"] for r in run(sweep + as_setting).results] == ["fail", "pass"]


def test_a_known_failure_of_one_part_does_not_hide_a_broken_import(run):
    broken = {
        "code": "raise OSError('undefined symbol')",
        "call": "x",
        "known_failures": [{"part": "gradients", "reason": "no backward"}],
    }
    done = run(spec_of("x * 1", {"gradients": True}, broken=broken))
    assert {r["status"] for r in done.results} == {"error"}


QUANTISED = "torch.quantize_per_tensor(%s, %s, %s, torch.%s)"


@pytest.mark.parametrize(
    ("shifted", "scale", "dtype"),
    [("torch.cat([x[:-1], x[-1:] + 0.02])", 0.02, "qint8"), ("x - 0.0005", 0.001, "qint32")],
)
def test_steps_to_one_side_are_not_rounding(run, shifted, scale, dtype):
    right, wrong = (QUANTISED % (value, scale, 0, dtype) for value in ("x", shifted))
    done = run(spec_of(right, top={"inputs": {"x": [64, 64]}}, wrong=wrong))
    assert done.status("wrong") in ("fail", "inconclusive")


def test_bitwise_sees_a_zero_point(run):
    right, moved = (QUANTISED % ("x", 0.1, zero, "qint8") for zero in (0, 5))
    done = run(spec_of(right, {"bitwise": True}, same=right, moved=moved))
    assert (done.status("same"), done.status("moved")) == ("pass", "fail")


@pytest.mark.parametrize(
    "made", ["d.to_sparse()", "d.to_sparse_csr()", "torch.nested.nested_tensor([d, d])"]
)
def test_aliases_of_other_kinds(run, made):
    top = {"inputs": {"d": [4, 4], "x": made}}
    done = run(spec_of("x.clone()", {"aliases": True}, top, same="x * 1", shared="x.detach()"))
    assert (done.status("same"), done.status("shared")) == ("pass", "fail")


def test_an_assertion_that_gives_a_method_is_an_error(run):
    assert "call it" in run(spec_of("x", {"assert": ["output.isnan().any"]})).reason("a")


def test_strides_of_a_tensor_subclass_are_compared(run):
    top, made = {"code": "class Mine(torch.Tensor): pass"}, "(%s).as_subclass(Mine)"
    others = {"same": made % "1 + x.t()", "packed": made % "x.t().contiguous() + 1"}
    done = run(spec_of(made % "x.t() + 1", {"strides": True}, top, **others))
    assert (done.status("same"), done.status("packed")) == ("pass", "fail")

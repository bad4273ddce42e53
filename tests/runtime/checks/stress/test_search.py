import json
import shlex

import pytest

from specgen.runtime.checks.stress.changes import TENSOR_CHANGES
from specgen.runtime.checks.stress.probes import WORDS, Change, read_replay, spell_probe
from stress_families import FAMILIES
from support import QUICK

TAIL = """
    params: {rows: 4, columns: 64}
    inputs: {x: [rows, columns]}
    variants:
      whole: {call: x.sum(1)}
      blocks: {call: "x[:, : max(32, columns // 32 * 32)].sum(1)"}
    checks:
      equivalence:
      stress: {trials: 8}
      timing:
    """


def pair(baseline, variant, options="", more="", inputs="{x: [rows, n]}"):
    return f"""
params: {{rows: 4, n: 16}}
inputs: {inputs}
variants: {{a: {{call: "{baseline}"}}, b: {{call: "{variant}"}}}}
{more}
checks: {{stress: {{{options}}}}}
"""


@pytest.mark.slow
def test_a_size_is_shrunk_to_its_border_and_denies_the_speed_up(run):
    done = run(TAIL, *QUICK)
    assert done.status("blocks") == done.status("blocks", "stress/values") == "pass"
    assert "columns=33 (passes at 32), still at rows=1" in done.reason("blocks", "stress/sizes")
    assert done.status("blocks", "stress/calls") == "pass"
    assert "stress/sizes did not hold" in done.reason("blocks", "timing/forward")
    assert "| stress | values " in done.printed and done.code == 1


@pytest.mark.slow
def test_a_rerun_finds_the_same_and_the_flags_replay_it(run):
    first, second = (run(TAIL, "--check", "stress").one("blocks", "stress/sizes") for _ in "12")
    assert first == second
    (again,) = run(TAIL, *shlex.split(first["metrics"]["replay"])).results
    assert (again["status"], again["metrics"]["trials"]) == ("fail", 1)
    assert again["metrics"]["max_error"] == first["metrics"]["max_error"]
    assert run(TAIL, "--check", "stress", "--replay", "sizes columns=32").code == 0


@pytest.mark.parametrize(
    "text", ["", "size", "values x:bent", "values x:scaled", "sizes depth=3", "values y:zeroed"]
)
@pytest.mark.sampled
def test_a_mistyped_replay_never_passes(run, text):
    done = run(TAIL, "--check", "stress", "--replay", text)
    assert done.code in (1, 2) and "replay" in done.printed


def test_a_probe_survives_its_text():
    probe = (Change("act", "", "a b"), Change("x", "scaled", 1e-4), Change("x", "zeroed"))
    assert read_replay(f"values {spell_probe(probe)}") == ("values", probe)
    assert WORDS.keys() >= TENSOR_CHANGES.keys()


@pytest.mark.parametrize(
    ("part", "baseline", "variant", "told"),
    [
        ("values", "x.softmax(1)", "x.exp() / x.exp().sum(1, True)", "x scaled by 100"),
        ("values", "x.amax(1)", "x.amax(1).clamp(min=-0.1)", "x shifted by -3"),
        ("values", "x.round()", "(x + 0.5).floor()", "x rounded to steps of 0.5"),
        ("values", "x.argmax(1)", "n - 1 - x.flip(1).argmax(1)", "x all zeros"),
        (
            "sizes",
            "x.amax(1)",
            "F.pad(x, (0, -n % 16), value=-9).amax(1)",
            "is -9 for the baseline",
        ),
        ("sizes", "x.sum(1)", "x.sum(1).squeeze()", "rows=1 (passes at 4)"),
        ("layouts", "x.flatten()", "x.view(-1)", "x transposed in memory"),
        (
            "layouts",
            "x + 1",
            "x.as_strided(x.shape, x.stride(), 0) + 1",
            "x in the second half of its storage",
        ),
    ],
)
@pytest.mark.sampled
def test_it_says_what_breaks_a_variant(run, part, baseline, variant, told):
    assert told in run(pair(baseline, variant, f"parts: [{part}]")).reason("b", f"stress/{part}")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("baseline", "variant"),
    [
        ("F.layer_norm(x, (n,))", "(x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt()"),
        ("(-x).sigmoid()", "1 - x.sigmoid()"),
        ("x.relu()", "x.clamp(min=0)"),
        ("x.amax(1)", "x.max(1).values"),
    ],
)
@pytest.mark.sampled
def test_rounding_and_kinks_are_no_findings(run, baseline, variant, dtype):
    spec = pair(baseline, variant, "parts: [values], trials: 40", f"dtype: {dtype}")
    done = run(spec.replace("{stress", "{equivalence: {gradients: true}, stress"))
    assert done.status("b", "stress/values") == "pass"


@pytest.mark.slow
def test_the_specs_limits_hold(run):
    done = run(
        """
        params: {n: 12, width: 4}
        where: n % 3 == 0
        code: |
          def within(x, i, ones, image, twice, order):
              assert 1 <= x.min() and x.max() < 4 and 2 <= i.min() and i.max() < len(i) + 2
              assert len(x) % 3 == 0 and x.shape[1] == 5 and (ones == 1).all()
              assert image.is_contiguous(memory_format=torch.channels_last)
              assert torch.equal(twice, 2 * x) and len(order.unique()) == len(x)
              return x + 1
        inputs:
          x: {shape: [n, 5], range: [1, 4]}
          i: {shape: [n], dtype: int64, range: [2, n + 2]}
          ones: {shape: [n, width], fill: ones}
          image: {shape: [2, 3, n, n], memory_format: channels_last}
          twice: 2 * x
          order: torch.randperm(n)
        variants: {a: {call: x + 1}, b: {call: "within(x, i, ones, image, twice, order)"}}
        checks: {stress: {trials: 50}}
        """,
        "--strict",
    )
    assert done.code == 0 and len(done.results) == 5


@pytest.mark.slow
def test_sizes_stay_near_the_cases_own_unless_vary_says_otherwise(run):
    spec = pair(
        "x.sum()",
        "x.sum() + (x.numel() > 2**16) + (n > 300)",
        "parts: [sizes]",
        inputs="{x: [n, n, n, rows]}",
    )
    assert run(spec).code == 0
    spec = pair("x.sum()", "x.sum() + (n > 300)", "parts: [sizes], vary: {n: [100, 1000]}")
    assert "n=301 (passes at 300)" in run(spec).reason("b", "stress/sizes")


def test_vary_takes_any_param(run):
    spec = pair("x * 2", "x * len(word)", "parts: [sizes], vary: {word: {values: [ab, a b]}}")
    done = run(spec.replace("params: {", "params: {word: cd, "))
    assert "word=a b" in done.reason("b", "stress/sizes")


@pytest.mark.slow
def test_expressions_are_varied_only_if_listed(run):
    def status(options):
        spec = pair("xs[0]", "xs[0].clamp(-50, 50)", options, inputs="{xs: '[torch.randn(n), 3]'}")
        return run(spec).status("b", "stress/values")

    assert (status(""), status("inputs: [xs]")) == ("pass", "fail")


def test_nonfinite_values_are_tried_on_request(run):
    def status(options):
        spec = pair("x.relu()", "x.where(x > 0, 0)", f"parts: [values], trials: 5, {options}")
        return run(spec).status("b", "stress/values")

    assert (status(""), status("nonfinite: true")) == ("pass", "fail")


def test_a_baseline_that_is_never_sound_proves_nothing(run):
    done = run(pair("x.view(4, 16) + 1", "x + 1", "parts: [sizes]"))
    result = done.one("b", "stress/sizes")
    assert result["status"] == "inconclusive" and result["metrics"]["set_aside"] > 70
    assert done.code == 3


def test_a_budget_that_allows_no_trial_proves_nothing(run):
    assert run(pair("x", "x + 0", "budget: 1e-9")).code == 3


def test_weights_name_the_constant(run):
    done = run(
        pair(
            "model(x)",
            "F.layer_norm(x, (n,), model.weight)",
            "parts: [weights]",
            "model: nn.LayerNorm(n)",
        )
    )
    assert "constant weights shaken, of those only bias" in done.reason("b", "stress/weights")


KEEPING = """code: |
  KEPT, CALLS = {}, []
  def count(x):
      CALLS[:] = [*CALLS, x] if CALLS and torch.equal(CALLS[0], x) else [x]
      return len(CALLS)
"""


@pytest.mark.parametrize(
    ("variant", "told"),
    [
        ("KEPT.setdefault(x, x * 2)", "new values in the tensors of an earlier call"),
        ("torch.mul(x, 2, out=KEPT.setdefault(x.shape, x.clone()))", "kept through 1 later call"),
        (
            "KEPT.setdefault((CALLS.append(0), len(CALLS) % 2, x.shape), x + 0).copy_(x * 2)",
            "through 2 later",
        ),
        ("x * 2 + (count(x) > 3)", "on the same values"),
    ],
)
@pytest.mark.sampled
def test_calls(run, variant, told):
    assert told in run(pair("x * 2", variant, "parts: [calls]", KEEPING)).reason(
        "b", "stress/calls"
    )


def test_a_failure_that_does_not_recur_is_no_pass(run):
    done = run(
        pair("x", "x + (CALLS.append(0) or len(CALLS) == 5)", "parts: [values], trials: 9", KEEPING)
    )
    assert done.status("b", "stress/values") == "inconclusive"


@pytest.mark.slow
def test_changed_inputs_and_state_are_compared(run):
    done = run("""
        mode: train
        model: nn.BatchNorm1d(4)
        inputs: {x: [8, 4]}
        variants:
          a: {call: "(model(x), x.mul_(2))[0]"}
          input: {call: "(model(x), x.mul_(2).clamp_(max=99))[0]"}
          state: {call: "(model(x), x.mul_(2), model.running_var.clamp_(max=99))[0]"}
        checks: {stress: {parts: [values]}}
        """)
    assert [r["metrics"]["compared"] for r in done.results] == ["inputs", "state"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_training_steps(run):
    done = run("""
        params: {n: 8}
        model: nn.Linear(4, 2)
        inputs: {x: [n, 4]}
        train: {loss: output.square().mean(), optimizer: "torch.optim.SGD(model.parameters(), 1e-2)"}
        variants:
          plain:
          same: {train: {loss: output.square().sum() / output.numel()}}
          fixed: {train: {loss: output.square().sum() / 16}}
          clipped: {train: {before_step: "nn.utils.clip_grad_norm_(model.parameters(), 50)"}}
        checks: {stress: {trials: 12}}
        """)
    assert [r["status"] for r in done.results if r["variant"] == "same"] == ["pass"] * 6
    assert done.status("fixed", "stress/sizes") == done.status("clipped", "stress/values") == "fail"


def test_a_known_failure_of_equivalence_is_left_out(run):
    done = run("""
        inputs: {x: [8]}
        variants:
          a: {call: x * 2}
          b: {call: x + x.detach(), known_failures: [{part: gradients, reason: detached}]}
        checks: {equivalence: {gradients: true}, stress: {trials: 4}}
        """)
    assert done.code == 0 and done.status("b", "stress/values") == "pass"


def test_a_variant_that_is_wrong_anyway_is_told_once(run):
    done = run(pair("x", "x + 1"))
    assert [r["status"] for r in done.results] == ["fail", *["skipped"] * 3, "pass"]
    assert "the spec's own inputs, still at rows=1 n=1" in done.results[0]["reason"]


@pytest.mark.parametrize("backend", ["trace", "export"])
@pytest.mark.slow
def test_a_backend_is_built_for_few_sizes(run, backend):
    done = run(
        f"""
        params: {{n: 8}}
        inputs: {{x: [n, 4]}}
        call: x.softmax(0)
        backends: [eager, {backend}]
        checks: {{stress: }}
        """,
        "--strict",
    )
    assert done.code == 0 and done.metric(backend, "stress/sizes", "trials") == 4
    assert done.metric(backend, "stress/values", "trials") > 100


def test_the_largest_index_meets_the_largest_table(run):
    inputs = "{w: [n, 2], i: {shape: [rows], dtype: int64, range: [0, n]}}"
    done = run(pair("w[i]", "w[i % 256]", "parts: [sizes]", inputs=inputs))
    assert "n=257 (passes at 256)" in done.reason("b", "stress/sizes")


@pytest.mark.slow
def test_a_search_that_the_budget_ended_says_so(run):
    done = run(pair("x", "x + 0", "parts: [values], trials: 1000000, budget: 1"))
    assert done.metric("b", "stress/values", "cut_short") and done.code == 3
    assert "of 1000000 trials" in done.reason("b", "stress/values")
    assert done.printed.splitlines()[-1].startswith("NOT PROVEN (nothing passed stress, b stress")


@pytest.mark.slow
def test_a_near_tie_that_16_bits_break_otherwise_is_no_finding(run):
    sides = "F.scaled_dot_product_attention(q, k, v)", "(q @ k.t() / 4).softmax(1) @ v"
    inputs = "{q: [8, 16], k: [64, 16], v: [64, 16]}"
    assert run(pair(*sides, "parts: [values]", "dtype: bfloat16", inputs)).code == 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_on_every_sixteenth_call_is_found(run):
    variant = "x + (CALLS.append(0) or len(CALLS) % 16 == 0)"
    assert run(pair("x", variant, "parts: [calls]", KEEPING)).code == 1


def test_a_fault_that_needs_a_size_and_a_scalar_to_change_together_is_found(run):
    done = run("""
        params: {rows: 4, scale: 2.0}
        code: |
          LAST = []
          def scaled(x, scale):
              is_stale = LAST and LAST[0] != len(x) and LAST[1] != scale
              result, LAST[:] = x * (LAST[1] if is_stale else scale), (len(x), scale)
              return result
        inputs: {x: [rows, 8]}
        variants: {a: {call: x * scale}, b: {call: "scaled(x, scale)"}}
        checks: {stress: {parts: [calls]}}
        """)
    assert done.status("b", "stress/calls") == "fail"


@pytest.mark.parametrize(
    ("variant", "part", "status"),
    [
        ("x.bfloat16().float().softmax(1)", "values", "pass"),
        ("x.exp() / x.exp().sum(1, True)", "values", "fail"),
        ("x[:, : max(8, n // 8 * 8)].softmax(1)", "sizes", "fail"),
        ("x.view(-1).view_as(x).softmax(1)", "layouts", "fail"),
    ],
)
@pytest.mark.sampled
def test_a_lossy_variant_may_lose_precision_and_nothing_else(run, variant, part, status):
    spec = pair("x.softmax(1)", variant, f"parts: [{part}], trials: 12")
    done = run(spec.replace("b: {", "b: {lossy: true, "))
    assert done.status("b", f"stress/{part}") == status
    assert not done.printed.splitlines()[-1].startswith("OK")


@pytest.mark.slow
def test_repeated_calls_allow_the_rounding_that_one_call_may_have(run):
    (family,) = (family for family in FAMILIES if family.name == "attention")
    spec = family.spec({"mine": family.correct()["kernel"]}, "bfloat16")
    spec["checks"] = {"stress": {"parts": ["calls"], "trials": 5}}
    assert run(json.dumps(spec)).status("mine", "stress/calls") == "pass"

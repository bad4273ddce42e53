import pytest

from support import QUICK


def pair(baseline, variant, options="", top="inputs: {x: [8, 16]}", settings=""):
    return (
        f"{top}\nvariants:\n  a:\n    call: |\n      {baseline}\n"
        f"  b:\n    call: |\n      {variant}\n    {settings}\nchecks:\n  equivalence: {options}\n"
    )


@pytest.mark.parametrize(
    ("baseline", "variant", "status", "told"),
    [
        ("x, x + 1", "[x, 1 + x]", "pass", None),
        ("x, x + 1", "x,", "fail", "lacks output[1]"),
        ("{'a': x}", "{'a': x, 'b': x}", "fail", "adds output['b']"),
        ("x", "x[None]", "fail", "shape (1, 8, 16)"),
        ("x", "x.double()", "fail", "dtype torch.float64"),
        ("x", "None", "fail", "lacks output"),
        ("None", "None", "inconclusive", "neither side"),
        ("x.sum().item()", "x.flip(0).sum(1).sum().item()", "pass", None),
        ("x.sum().item()", "x.sum().item() + 0.1", "fail", "output"),
        ("x.sum().item()", "x.sum()", "fail", "Tensor for the baseline's float"),
        ("(x, 'yes')", "(x, 'no')", "fail", "'no'"),
        ("x.numpy()", "(x * 1.01).numpy()", "fail", "128 of 128"),
        ("x.log()", "x.log()", "fail", "NaN on both sides"),
        ("x.abs()", "x.abs() / (x > 0)", "fail", "NaN or infinity"),
        ("x / 0", "-x / 0", "fail", "NaN or infinity"),
        ("x * 0", "x - x", "inconclusive", "zeros"),
        ("x[:0]", "x[:0]", "pass", None),
        ("x[:0]", "x[:0, 1:]", "fail", "shape (0, 15)"),
        ("x.numpy().sum()", "x.sum().item()", "pass", None),
        ("x.numpy().sum()", "x.numpy().sum() + 0.1", "fail", "output"),
        ("x.argmax(1)", "x.argmin(1)", "fail", "8 of 8"),
        ("x.long() + 2**60", "x.long() + 2**60 + 1", "fail", "128 of 128"),
        ("torch.fft.fft(x)", "torch.fft.fft(x).conj()", "fail", "j"),
        ("torch.fft.fft(x)", "torch.fft.fft(x / 3) * 3", "pass", None),
        ("x.relu().to_sparse()", "x.clamp(min=0).to_sparse()", "pass", None),
        ("x.masked_fill(x > -1, -1e9)", "(-x).masked_fill(x > -1, -1e9)", "fail", "differ"),
        ("x.relu().masked_fill(x > 0, -1e9)", "x.masked_fill(x > 0, -1e9)", "fail", "differ"),
        ("x * 1e-30", "x * 1.001e-30", "fail", "differ"),
        ("x + torch.rand_like(x)", "torch.rand_like(x) + x", "pass", None),
        ("x + torch.rand_like(x)", "x + torch.rand_like(x) / 2", "fail", "draw the same random"),
        (
            "x + __import__('time').perf_counter() * 1e3 % 1e3",
            "x",
            "inconclusive",
            "does not repeat",
        ),
    ],
)
def test_verdict(run, baseline, variant, status, told):
    done = run(pair(baseline, variant))
    assert done.status("b") == status
    assert told is None or told in done.reason("b")


def test_failure_names_the_path_the_count_and_the_worst(run):
    top = "inputs: {x: {shape: [2, 3], fill: arange}}"
    done = run(pair("{'y': [x]}", "{'y': [x + (x == 4) * 2 + (x == 5) * 0.5]}", top=top))
    assert (
        done.reason("b")
        == "output['y'][0]: 2 of 6 elements differ; the worst, at [1, 1], is 6 for the baseline's 4"
    )
    assert done.metric("b", "equivalence/output", "max_error") == 2


@pytest.mark.parametrize(
    ("variant", "options", "status"),
    [
        ("x + 0.05", "{atol: 0.06}", "pass"),
        ("x + 0.05", "{atol: 0.04}", "fail"),
        ("x * 1.01", "{rtol: 0.011}", "pass"),
        ("x * 1.01", "{rtol: 0.009, atol: 0}", "fail"),
        ("x.t().contiguous().t()", "", "pass"),
        ("x.t().contiguous().t()", "{strides: true}", "fail"),
    ],
)
def test_options(run, variant, options, status):
    assert run(pair("x + 0", variant, options)).status("b") == status


def test_a_variants_own_options_replace_the_specs(run):
    own = "checks: {equivalence: {equal_nan: true}}"
    assert run(pair("x.log()", "x.log()", "{equal_nan: false}", settings=own)).status("b") == "pass"


def test_trials_bring_fresh_inputs(run):
    top = "code: 'memo = {}'\ninputs: {x: [4]}"
    cached = "memo.setdefault('y', x + 1)"
    assert run(pair("x + 1", cached, "{trials: 1}", top)).status("b") == "pass"
    assert "in trial 2" in run(pair("x + 1", cached, top=top)).reason("b")


def test_results_are_copied_before_their_memory_is_reused(run):
    top = "code: 'shared = torch.empty(4)'\ninputs: {x: [4]}"
    assert run(pair("shared.copy_(x)", "shared.copy_(-x)", top=top)).status("b") == "fail"


def test_a_variant_that_overwrites_its_input_fails(run):
    done = run(pair("x.relu()", "x.relu_()", settings="grad: inference"))
    assert (done.status("b"), done.status("b", "equivalence/inputs")) == ("pass", "fail")


@pytest.mark.parametrize(
    "setting", ["dtype: bfloat16", "dtype: float16", "autocast: bfloat16", "dtype: float64"]
)
@pytest.mark.sampled
def test_other_precisions_pass_and_report_their_error(run, setting):
    top = "inputs: {x: [8, 64]}\nmodel: ['nn.Linear(64, 64)', nn.GELU(), 'nn.Linear(64, 8)']"
    done = run(pair("model(x)", "model(x)", "{gradients: true}", top, setting))
    assert [r["status"] for r in done.results] == ["pass", "pass"]
    assert done.metric("b", "equivalence/output", "float64_error") < 0.02
    assert run(pair("model(x)", "model(x) * 1.2", "", top, setting)).status("b") == "fail"


def test_a_result_that_is_mostly_error_is_no_pass(run):
    lossy, top = "(x + 1000) - 1000", "dtype: bfloat16\ninputs: {x: [8, 16]}"
    assert run(pair(lossy, lossy, settings="dtype: bfloat16")).status("b") == "fail"
    assert run(pair(lossy, "x", top=top)).status("b") == "inconclusive"


def test_the_referee_forgives_cancellation_but_not_a_bug(run):
    top = "inputs: {x: 'torch.randn(64, 4096) * 100'}"
    centred = "(x - x.mean(1, True))"
    assert (
        run(pair(f"{centred}.sum(1), x", f"{centred}.flip(1).sum(1), x", top=top)).status("b")
        == "pass"
    )
    assert (
        run(pair(f"{centred}.sum(1), x", f"{centred}[:, 1:].sum(1), x", top=top)).status("b")
        == "fail"
    )


def test_rounding_is_measured_without_float64_too(run):
    baseline = "(x.float() @ x.t() + 1000) - 1000"
    assert run(pair(baseline, "x @ x.t()")).status("b") == "pass"
    assert run(pair(baseline, "x @ x.t() * 1.001")).status("b") == "fail"


def test_dropout_in_another_layout_is_inconclusive(run):
    top = "inputs: {x: [2, 4, 4, 4]}"
    done = run(pair("F.dropout(x)", "F.dropout(x)", "", top, "memory_format: channels_last"))
    assert done.status("b") == "inconclusive" and "random" in done.reason("b")


def test_stale_running_statistics_fail(run):
    done = run("""
        mode: train
        inputs: {x: [8, 4]}
        variants:
          a: {model: nn.BatchNorm1d(4)}
          frozen: {model: "nn.BatchNorm1d(4, momentum=0.0)"}
          without: {model: "nn.BatchNorm1d(4, track_running_stats=False)"}
        checks: {equivalence: }
        """)
    assert done.status("frozen", "equivalence/state") == "fail"
    assert done.status("without", "equivalence/state") == "inconclusive"


def test_an_input_can_opt_out_of_gradients(run):
    top = "inputs: {x: [4], y: {shape: [4], requires_grad: %s}}"
    for choice, status in (("false", "pass"), ("true", "fail")):
        done = run(pair("x * y", "x * y.detach()", "{gradients: true}", top % choice))
        assert done.status("b", "equivalence/gradients") == status


def test_no_gradients_with_grad_off(run):
    done = run(pair("x * 2", "x + x", "{gradients: true}", settings="grad: disabled"))
    assert done.status("b", "equivalence/gradients") == "skipped"


def test_a_baseline_that_raises_has_its_own_result(run):
    done = run(pair("x @ x", "x"))
    assert (done.code, done.status("a"), done.status("b")) == (1, "error", "inconclusive")


def test_a_lone_baseline_is_held_against_itself(run):
    spec = "inputs: {x: [4]}\ncall: %s\nchecks: {equivalence: }"
    assert run(spec % "x + 1").code == 0
    assert run(spec % "x * math.nan").code == 1


def test_output_that_goes_wrong_while_timed_loses_its_speedup(run):
    done = run(
        """
        code: |
          calls = []
          def tiring(x):
              calls.append(1)
              return x + (len(calls) > 20)
        inputs: {x: [4]}
        variants: {a: {call: x + 0}, b: {call: tiring(x)}}
        checks: {equivalence: , timing: }
        """,
        "--repeats",
        50,
        *QUICK,
    )
    assert (done.status("b"), done.status("b", "timing/forward")) == ("pass", "fail")
    assert done.metric("b", "timing/forward", "speedup") is None


def test_a_model_built_from_an_input_is_not_given_other_inputs(run):
    own = "model: w.t().contiguous()"
    assert run(pair("x @ w", "x @ model.t()", "", "inputs: {x: [4], w: [4, 4]}", own)).code == 0


def test_gradients_reach_let_values(run):
    top = "let: {layer: 'nn.Linear(4, 4)'}\ninputs: {x: [4]}"
    done = run(
        pair("layer(x)", "F.linear(x, layer.weight.detach(), layer.bias)", "{gradients: true}", top)
    )
    assert "layer.weight" in done.reason("b", "equivalence/gradients")


@pytest.mark.parametrize(
    "change", ["cache.copy_(x)", "model.notes.copy_(x)", "model(x).sum().backward()"]
)
@pytest.mark.slow
def test_whatever_else_the_baseline_changes_is_state(run, change):
    top = """grad: enabled
code: |
  class Net(nn.Linear):
      def __init__(self):
          super().__init__(4, 4)
          self.notes = torch.randn(4)
let: {cache: torch.zeros(4)}
inputs: {x: [4]}
model: Net()"""
    both = f"({change}, model(x))[1]"
    assert run(pair(both, both, "", top, "model: Net()")).code == 0
    assert run(pair(both, "model(x)", "", top)).status("b", "equivalence/state") == "fail"


def test_only_work_that_draws_is_excused_by_its_layout(run):
    top, layout = "inputs: {x: [2, 4, 4, 4]}", "memory_format: channels_last"
    assert run(pair("F.dropout(x)", "x", "", top, layout)).status("b") == "fail"
    assert run(pair("F.dropout(x)", "-F.dropout(x)", settings=layout)).status("b") == "fail"


def test_work_that_is_put_off_is_refused(run):
    done = run(pair("[r + 1 for r in x]", "(r + 1 for r in x)", settings="output: list(output)"))
    assert done.status("b") == "error" and "iterator" in done.reason("b")


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("(x - 0.9999999).relu()", "inconclusive"),
        ("(x - 0.9999999).relu() + 3 * (x - x.detach())", "fail"),
    ],
)
def test_a_gradient_that_jumps_at_a_kink_is_no_failure(run, call, status):
    top = "inputs: {x: 'torch.tensor([0.5, 1.0, 2.0])'}"
    done = run(pair("(x - 1).relu()", call, "{gradients: true}", top))
    assert done.status("b", "equivalence/gradients") == status


def test_a_plain_object_cannot_hide_its_cache_but_may_keep_state(run):
    top = """
code: |
  class Remembers:
      def __init__(self):
          self.first, self.calls = None, 0
      def cached(self, x):
          self.first = x * 2 if self.first is None else self.first
          return self.first
      def counted(self, x):
          self.calls += 1
          return x * self.calls
inputs: {x: [4]}
model: Remembers()"""
    assert "in trial 2" in run(pair("x * 2", "model.cached(x)", "", top)).reason("b")
    assert run(pair("model.counted(x)", "model.counted(x)", "", top)).status("b") == "pass"


def test_a_small_gradient_error_far_from_any_kink_fails(run):
    top = "dtype: float64\ninputs: {x: [64]}"
    done = run(pair("x.sin()", "x.sin() + 1e-6 * (x - x.detach())", "{gradients: true}", top))
    assert done.status("b", "equivalence/gradients") == "fail"

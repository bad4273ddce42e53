"""Faults that fresh weights, a first call, a first item or a shared class would hide."""

import pytest
import torch
from torch import nn
from torch.ao.quantization import MinMaxObserver, MovingAverageMinMaxObserver

import specgen

NORM = """
code: |
  def loop(model, x):
      return torch.stack([model(x).argmax(-1) for _ in range(3)], 1)

  def rewritten(model, keeps):
      if not keeps:
          model[0] = nn.LayerNorm(16, elementwise_affine=False)
      return model
inputs: {x: [4, 16]}
model: ["nn.LayerNorm(16)", "nn.Linear(16, 8)"]
call: %s
variants: {plain: , mine: {model: "rewritten(model, %s)", lossy: %s}}
checks: {%s}
"""


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize(
    ("call", "is_lossy", "checks"),
    [
        ("model(x)", True, "quality: {assert: [relative_error.max < 0.01]}"),
        ("model(x)", False, "stress: {parts: [layouts], trials: 2}"),
        ("loop(model, x)", False, "generation: {budget: 0.01}"),
        ("loop(model, x)", True, "generation: {budget: 0.01, assert: [kl.mean < 1e-4]}"),
    ],
)
def test_every_proof_doubts_constant_weights(run, call, is_lossy, checks, keeps):
    done = run(NORM % (call, keeps, is_lossy, checks))
    assert done.printed.splitlines()[-1].startswith("OK") == keeps
    assert ("only while these are constant: 0.weight" in done.printed) != keeps


def test_state_is_compared_after_a_second_call():
    variants = {"average": MovingAverageMinMaxObserver(), "extremes": MinMaxObserver()}
    results = specgen.check(variants, lambda: torch.randn(8, 16), "equivalence")
    assert [result.part for result in results if result.status == "fail"] == ["state"]


def test_equivalence_takes_each_item_or_says_that_it_left_some(run):
    spec = """
        data: {length: "range(1, %d)"}
        inputs: {x: torch.randn(length)}
        variants: {plain: {call: x.sum()}, mine: {call: "x[:%d].sum()"}}
        checks: {equivalence: {%s}}
        """
    for end, options, count, line in (
        (31, "", 30, "OK"),
        (99, "", 64, "NOT PROVEN (mine equivalence/output left items out)"),
        (99, "trials: 3", 3, "OK"),
    ):
        done = run(spec % (end, 70, options))
        assert done.one("mine", "equivalence/output")["summary"].endswith(f"on {count} items")
        assert done.code == 0 and done.printed.splitlines()[-1].startswith(line)
    assert run(spec % (31, 29, "")).reason("mine").startswith("in trial 30")


@pytest.mark.filterwarnings("error:.*not a leaf", "ignore:.*torch.jit")
def test_a_scripted_module_has_its_weights_gradients_compared():
    class Detaching(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight, self.bias.detach())

    (wrong := Detaching(4, 4)).load_state_dict((model := nn.Linear(4, 4)).state_dict())
    variants = {"plain": model, "right": model, "wrong": wrong}
    scripted = {name: torch.jit.script(one) for name, one in variants.items()}
    results = specgen.check(scripted, torch.randn(3, 4), {"equivalence": {"gradients": True}})
    assert [result.status for result in results if result.part == "gradients"] == ["pass", "fail"]
    assert model.weight.grad is None


def test_throughput_alone_is_unchecked(run):
    done = run("inputs: {x: [8]}\nvariants: {a: {call: -x}, b: {call: x}}\nchecks: {throughput: }")
    assert done.printed.splitlines()[-1].endswith("(unchecked: b)")


@pytest.mark.parametrize(
    ("rest", "call", "part"),
    [
        (
            "checks: {equivalence: {gradients: true}, quality: }",
            "model(x.detach() if n == 5 else x)",
            "gradients",
        ),
        (
            "mode: train\nchecks: {equivalence: , quality: }",
            "model(model(x) if n == 5 else x)",
            "state",
        ),
        (
            "train: {loss: output.exp().sum(), optimizer: 'torch.optim.SGD(model.parameters(), 0.01)'}\nchecks: {equivalence: }",
            "model(x) * (1 + (n == 5))",
            "output",
        ),
    ],
)
def test_a_late_item_shows_in_what_quality_does_not_compare(run, rest, call, part):
    spec = f"""
data: {{n: "range(2, 6)"}}
inputs: {{x: "torch.randn(n, 4)"}}
model: nn.BatchNorm1d(4)
variants: {{plain: {{call: model(x)}}, mine: {{call: "{call}"}}}}
"""
    assert run(spec + rest).reason("mine", f"equivalence/{part}").startswith("in trial 4")


LATE = """
data: {n: "[4] * 69 + [5]"}
inputs: {x: "torch.randn(n, 4)"}
variants: {plain: {call: x * 2}, mine: {call: "%s if n == 5 else x * 2", lossy: %s}}
checks: {%s}
"""
JUDGED = "quality: {assert: [relative_error.max < 0.01]}"


@pytest.mark.parametrize(
    ("call", "is_lossy", "checks", "line"),
    [
        ("x.mul_(2)", False, f"equivalence: , {JUDGED}", "FAILED"),
        ("x.mul_(2)", True, f"equivalence: , {JUDGED}", "FAILED"),
        ("x.T.contiguous().T * 2", False, "equivalence: {strides: true}, quality: ", "FAILED"),
        ("x", False, "stress: {parts: [values], trials: 2}", "NOT PROVEN (mine stress/values left"),
    ],
)
def test_no_check_narrows_what_another_sees_of_the_data(run, call, is_lossy, checks, line):
    assert run(LATE % (call, is_lossy, checks)).printed.splitlines()[-1].startswith(line)


LOSSY = """
mode: train
inputs: {x: [8, 16]}
model: nn.BatchNorm1d(16, affine=False)
variants: {plain: , twin: , mine: {call: "%s", lossy: true}}
checks: {equivalence: {%s}, quality: {assert: [relative_error.max < 0.05]}}
"""


@pytest.mark.parametrize(
    ("call", "options", "line"),
    [
        ("model(x.half().float())", "", "OK"),
        ("F.batch_norm(x, None, None, training=True)", "", "FAILED"),
        ("model(x.detach())", "gradients: true", "NOT PROVEN (mine equivalence/gradients is"),
        ("model(model(x))", "", "NOT PROVEN (mine equivalence/state is"),
    ],
)
def test_what_quality_cannot_see_of_a_lossy_variant(run, call, options, line):
    assert run(LOSSY % (call, options)).printed.splitlines()[-1].startswith(line)


def test_a_lossy_variant_that_trains_uphill_is_not_proven(run):
    done = run("""
        inputs: {x: [8, 4]}
        model: nn.Linear(4, 4)
        train: {loss: output.square().mean(), optimizer: "torch.optim.SGD(model.parameters(), 1e-4)"}
        variants:
          plain:
          mine:
            lossy: true
            train: {optimizer: "torch.optim.SGD(model.parameters(), 1e-4, maximize=True)"}
        checks: {equivalence: , quality: {assert: [relative_error.max < 0.05]}}
        """)
    assert done.printed.splitlines()[-1].startswith("NOT PROVEN (mine equivalence/state is")


TRAINING = """
inputs: {x: [8, 4]}
model: ["nn.Linear(4, 4)", "nn.BatchNorm1d(4)"]
train: {loss: output.exp().mean(), optimizer: "torch.optim.Adam(model.parameters(), 1e-5)"}
variants:
  plain:
  mine: {train: {optimizer: "torch.optim.Adam(model.parameters(), 1e-5, maximize=%s)"}}
checks: {%s, timing: {repeats: 3}}
"""


def test_running_statistics_do_not_stand_in_for_updates_below_the_tolerance(run):
    done = run(TRAINING % (True, "equivalence: {rtol: 0.01, atol: 0.001, optimizer_state: false}"))
    assert "your tolerance exceeds all of it" in done.reason("mine", "equivalence/state")


@pytest.mark.parametrize(
    ("check", "is_checked"),
    [("equivalence: ", True), ("quality: {assert: [relative_error.max < 0.05]}", False)],
)
def test_the_loss_alone_does_not_vouch_for_a_step(run, check, is_checked):
    assert run(TRAINING % (False, check)).metric("mine", "timing/step", "checked") is is_checked


def test_a_check_that_vouches_does_not_hide_one_that_says_unchecked(run):
    done = run("""
        inputs: {x: [8]}
        variants: {plain: {call: x * 2}, mine: {call: x + x}}
        checks: {stress: {parts: [values], trials: 2}, quality: }
        """)
    assert done.printed.splitlines()[-1].startswith("NOT PROVEN (mine is unchecked)")


@pytest.mark.parametrize(
    "patching",
    [
        "code: nn.Softplus.forward = wrong",
        """call: "setattr(nn.Softplus, 'forward', wrong) or model(x)" """,
        "code: 'F.softplus = lambda x, *_: x.relu()'",
        """model: "setattr(Inheriting, 'forward', wrong) or model" """,
    ],
)
def test_a_patch_holds_for_its_own_variant_alone(run, patching):
    usual = nn.Softplus.forward, nn.functional.softplus
    done = run(f"""
        code: |
          class Inheriting(nn.Softplus):
              pass
          def wrong(self, x):
              return x.relu()
        inputs: {{x: [8]}}
        model: Inheriting()
        variants:
          plain:
          patched:
            {patching}
          later: {{call: model(x + 0)}}
        checks: {{equivalence: }}
        """)
    assert (done.status("patched"), done.status("later")) == ("fail", "pass")
    assert (nn.Softplus.forward, nn.functional.softplus) == usual

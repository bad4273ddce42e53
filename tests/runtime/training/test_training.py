import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import QUICK

NET = """
inputs: {x: [16, 8], target: [16, 4]}
model: ["nn.Linear(8, 16)", nn.BatchNorm1d(16), nn.Tanh(), "nn.Linear(16, 4)"]
call: model(x)
train:
  loss: F.mse_loss(output, target.to(output.dtype))
  optimizer: torch.optim.SGD(model.parameters(), lr=0.1)
"""


def against_plain(variant, checks="equivalence: ", top=NET):
    return f"{top}\nvariants: {{plain: , other: {{{variant}}}}}\nchecks: {{{checks}}}"


def sgd(options):
    return f"train: {{optimizer: 'torch.optim.SGD(model.parameters(), {options})'}}"


FUNC = "train: {style: %s, update: weight - 0.1 * grad}"


@pytest.mark.parametrize(
    "variant",
    [
        sgd("0.1, foreach=True"),
        "train: {optimizer: ['torch.optim.SGD(model[:2].parameters(), 0.1)', 'torch.optim.SGD(model[2:].parameters(), 0.1)']}",
        sgd("0.2")[:-1] + ", before_step: 'for p in model.parameters(): p.grad /= 2'}",
        FUNC % "func",
        FUNC % "functorch",
        FUNC % "func" + ", backend: compile, options: {backend: aot_eager}",
        FUNC % "func" + ", backend: nnc",
        "backend: script",
        "backend: trace",
        "backend: nnc",
        "backend: compile, wrap: model, options: {backend: aot_eager}",
        "call: model(x).t(), output: output.t()",
        "loss_scale: 1024",
        *(
            f"amp: {level}{half}"
            for level in ("O1", "O2", "O3")
            for half in ("", ", autocast: bfloat16")
            if level != "O3" or not half
        ),
    ],
)
@pytest.mark.sampled
def test_ways_to_take_the_same_steps(run, variant):
    done = run(against_plain(variant, "equivalence: , timing: , loss_curve: {steps: 12}"), *QUICK)
    assert [r["status"] for r in done.results] == ["pass"] * 6


@pytest.mark.parametrize("fresh", ["false", "true"])
@pytest.mark.parametrize(
    ("options", "step"), [("0.101", 1), ("0.1, momentum=0.01", 2), ("0.1, weight_decay=1e-3", 1)]
)
@pytest.mark.slow
@pytest.mark.one_in(6)
def test_the_first_step_and_tensor_that_diverge_are_named(run, options, step, fresh):
    done = run(
        against_plain(sgd(options), "equivalence: {steps: 20}", NET + f"  fresh_inputs: {fresh}")
    )
    assert f"first diverge at step {step}, in 0.weight" in done.reason("other", "equivalence/state")
    assert done.metric("other", "equivalence/output", "step") > step


def test_a_fault_of_the_first_run_alone_is_given_no_step(run):
    lost = "train: {before_step: 'model[0].weight.grad *= os.environ.pop(\"LOST\", 1) == 1'}"
    code = "imports: [import os]\ncode: os.environ['LOST'] = 'once'"
    done = run(against_plain(lost, top=NET + code))
    assert done.code == 1
    assert "in the first run, and in no later one" in done.reason("other", "equivalence/state")


def test_weights_that_hardly_move_are_judged_by_their_change(run):
    adam = "train: {optimizer: 'torch.optim.Adam(model.parameters(), %s)'}"
    top = "inputs: {x: [8, 32]}\nmodel: nn.Linear(32, 32)\ntrain: {loss: output.square().mean()}"
    variants = (
        f"a: {{{adam % '1e-6'}}}, fast: {{{adam % '1e-6, foreach=True'}}}, still: {{{adam % '0'}}}"
    )
    done = run(f"{top}\nvariants: {{{variants}}}\nchecks: {{equivalence: {{steps: 1}}}}")
    assert [done.status(name, "equivalence/state") for name in ("fast", "still")] == [
        "pass",
        "fail",
    ]


def test_no_learning_on_either_side_proves_nothing(run):
    done = run(
        against_plain(
            "",
            top="inputs: {x: [4]}\nmodel: nn.Linear(4, 1)\ntrain: {loss: output.sum(), optimizer: []}",
        )
    )
    assert done.status("other", "equivalence/state") == "inconclusive"


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="a fault of torch 2.13")
def test_fused_sgd_leaves_bfloat16_weights_unchanged(run):
    """pytorch/pytorch#191763."""
    top = "sweep: {dtype: [float32, bfloat16]}\ninputs: {x: [16, 64]}\nmodel: nn.Linear(64, 64)\ntrain:\n  loss: output.square().mean()\n  optimizer: torch.optim.SGD(model.parameters(), 0.5)"
    done = run(against_plain(sgd("0.5, fused=True"), top=top))
    assert [r["status"] for r in done.find("other", "equivalence/state")] == ["pass", "fail"]


def test_trained_modules_are_compared_and_stay_float32(run):
    top = """inputs: {x: [8, 4]}
model: nn.Linear(4, 4)
train:
  modules: {head: "nn.Linear(4, 1)"}
  loss: head(output).square().mean()
  optimizer: torch.optim.SGD([*model.parameters(), *head.parameters()], 0.1)"""
    checks = "equivalence: {assert: ['head.weight.dtype == torch.float32', 'len(output) == 3']}"
    assert run(against_plain("amp: O3", checks, top)).code == 0
    done = run(against_plain(sgd("0.1"), top=top))
    assert "module head.weight" in done.reason("other", "equivalence/state")


def plain_amp_losses(level, half, scale, steps):
    torch.manual_seed(0)
    x, target = torch.randn(16, 8), torch.randn(16, 4)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 4))
    masters = [weight.detach().clone() for weight in model.parameters()]
    for layer in model if level != "O1" else ():
        layer.to(torch.float32 if level == "O2" and isinstance(layer, nn.BatchNorm1d) else half)
    losses = []
    for _ in range(steps):
        with torch.autocast("cpu", half, enabled=level == "O1"):
            output = model(x) if level == "O1" else model(x.to(half)).float()
            loss = F.mse_loss(output, target.to(output.dtype))
        gradients = torch.autograd.grad(loss * scale, list(model.parameters()))
        for master, weight, gradient in zip(masters, model.parameters(), gradients, strict=True):
            if level == "O3":
                weight.data.add_(gradient / scale, alpha=-0.1)
            else:
                weight.data.copy_(master.add_(gradient.float() / scale, alpha=-0.1))
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("level", ["O1", "O2", "O3"])
def test_amp_levels_equal_a_plain_loop(run, level, half):
    done = run(
        NET
        + f"amp: {level}\nautocast: {half}\nloss_scale: 128\nchecks: {{loss_curve: {{steps: 6}}}}"
    )
    assert done.results[0]["metrics"]["losses"] == pytest.approx(
        plain_amp_losses(level, getattr(torch, half), 128, 6), rel=1e-6
    )


def test_updates_that_half_weights_lose_are_no_pass(run):
    done = run(against_plain("amp: O3, autocast: bfloat16"))
    assert done.reason("other", "equivalence/state").endswith("% off at this precision")


def test_skipped_steps_are_reported_and_earn_nothing(run):
    done = run(
        against_plain(
            "amp: O1, loss_scale: 1e30", "equivalence: , timing: , loss_curve: {steps: 4}"
        ),
        *QUICK,
    )
    assert [r["status"] for r in done.results if r["variant"] == "other"] == ["inconclusive"] * 4
    assert done.metric("other", "loss_curve/loss_curve", "skipped_steps") == 4
    assert done.metric("other", "timing/step", "speedup") is None


def test_a_dynamic_scale_comes_down(run):
    top = NET.replace("loss: F", "loss: 1000 * F").replace("0.1)", "1e-4)")
    done = run(
        against_plain("amp: O2", "equivalence: , timing: , loss_curve: {steps: 20}", top), *QUICK
    )
    assert {r["status"] for r in done.results} == {"pass"}
    assert 3 < done.metric("other", "loss_curve/loss_curve", "skipped_steps") < 15


def test_a_loss_that_is_not_finite_fails(run):
    done = run(NET.replace("lr=0.1", "lr=1e30") + "checks: {loss_curve: }")
    assert done.code == 1 and "at step 2" in done.results[0]["reason"]


def test_phases_run_under_the_real_loss(run):
    phases = "{phases: [forward, backward, forward_backward, step]}"
    done = run(
        against_plain("amp: O2", f"equivalence: , timing: {phases}, memory: {phases}, operators: "),
        *QUICK,
    )
    assert {r["status"] for r in done.results} == {"pass"}
    assert done.status("other", "equivalence/gradients") == "pass"
    assert {"mse_loss_backward", "add_"} <= done.metric(
        "plain", "operators/operators", "calls"
    ).keys()


@pytest.mark.parametrize(
    ("variant", "status"),
    [
        ("grad: disabled", "error"),
        ("amp: O1, " + FUNC % "func", "error"),
        ("train: {loss: output}", "error"),
        ("train: {optimizer: model}", "error"),
        ("backend: onnxruntime", "skipped"),
    ],
)
@pytest.mark.sampled
def test_what_cannot_train(run, variant, status):
    assert run(against_plain(variant)).status("other") == status


@pytest.mark.exhaustive
def test_dropout_does_not_excuse_a_fault_under_amp(run):
    top = NET.replace("nn.Tanh()", "nn.Dropout(0.2)")
    assert run(against_plain("amp: O2", top=top)).code == 0
    assert (
        run(against_plain("amp: O2, " + sgd("0.2"), top=top)).status("other", "equivalence/state")
        == "fail"
    )


@pytest.mark.parametrize(
    ("rate", "scale", "status"),
    [(1e-7, 1.3, "fail"), (1e-7, 1.0001, "pass"), (1e-8, 1.3, "fail")],
)
def test_the_rounding_of_small_updates_excuses_no_wrong_one(run, rate, scale, status):
    top = f"inputs: {{x: [1, 64]}}\nmodel: nn.Linear(64, 64, bias=False)\ntrain:\n  loss: output.sum()\n  optimizer: torch.optim.SGD(model.parameters(), {rate})"
    done = run(against_plain(sgd(rate * scale), top=top))
    assert done.status("other", "equivalence/state") == status

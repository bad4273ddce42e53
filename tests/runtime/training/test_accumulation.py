import pytest

from support import write_spec

SPEC = """
params: {batch: 7}
inputs: {x: [batch, 8], y: [batch, 2]}
model: nn.Linear(8, 2)
call: model(x.view(batch, 8))
train:
  loss: (output - y).square().sum() / batch
  optimizer: torch.optim.SGD(model.parameters(), 0.1)
  scheduler: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
variants:
  whole:
  mine: {train: {%s}}
checks: {equivalence: {gradients: true}}
"""


@pytest.mark.parametrize(
    ("train", "code"),
    [
        ("accumulate: {batch: 3}", 0),
        ("accumulate: {batch: batch}", 0),
        ('accumulate: {batch: 3}, loss: "F.mse_loss(output, y) * 2 / 3"', 1),
        ('scheduler: "torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: 0.5 ** k)"', 0),
        ("scheduler: null", 1),
        ('scheduler: ["torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)"]', 1),
        ("accumulate: {batch: 8}", 3),
    ],
)
@pytest.mark.one_in(4)
def test_a_step_with_pieces_or_a_schedule_is_held_to_the_whole(run, train, code):
    found = run(SPEC % train)
    assert found.code == code and "error" not in {result["status"] for result in found.results}


@pytest.mark.parametrize("settings", ["amp: O2\nautocast: bfloat16", "loss_scale: 128"])
def test_pieces_add_up_in_mixed_precision(run, settings):
    assert run(SPEC % "accumulate: {batch: 3}" + settings).code == 0


@pytest.mark.parametrize(("step", "status"), [(10, "fail"), (500, "inconclusive")])
def test_a_schedule_that_acts_later_is_not_passed_over(run, step, status):
    text = (SPEC % "scheduler: null").replace(
        "ExponentialLR(optimizer, 0.5)", f"StepLR(optimizer, {step})"
    )
    found = run(text)
    assert found.status("mine", "equivalence/state") == status and "coming rates" in found.printed


def test_a_misspelt_axis_is_told(specgen):
    done = specgen("validate", write_spec(".", SPEC % "accumulate: {bacth: 2}"))
    assert "did you mean `batch`" in done.output


@pytest.mark.slow
def test_a_repro_steps_the_scheduler(specgen):
    done = specgen("repro", write_spec(".", SPEC % "scheduler: null"))
    assert done.exit_code == 0 and "schedulers[0].step()" in done.output

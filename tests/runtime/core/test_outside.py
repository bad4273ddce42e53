"""Work that is not in the model's copy, or not in its output."""

import copy
import functools

import pytest
import torch
from torch import nn

import specgen

GRADIENTS = {"equivalence": {"gradients": True}}


class DoubleGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: 2 * gradient)


def scale(x, weight, is_wrong=False):
    return x * (DoubleGradient.apply(weight) if is_wrong else weight)


class Holder:
    def __init__(self, weight, is_wrong):
        self.weight, self.is_wrong = weight, is_wrong

    def work(self, x):
        return scale(x, self.weight, self.is_wrong)


def through_a_global(weight, is_wrong):
    return eval("lambda x: scale(x, W, WRONG)", {"scale": scale, "W": weight, "WRONG": is_wrong})


REACHES = {
    "closure": lambda weight, is_wrong: lambda x: scale(x, weight, is_wrong),
    "global": through_a_global,
    "partial": lambda weight, is_wrong: functools.partial(scale, weight=weight, is_wrong=is_wrong),
    "method": lambda weight, is_wrong: Holder(weight, is_wrong).work,
}


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("reach", REACHES)
@pytest.mark.sampled
def test_the_gradient_of_a_weight_is_compared_however_it_is_reached(reach, is_shared):
    weight = nn.Parameter(torch.randn(8))
    own = weight if is_shared else copy.deepcopy(weight)
    variants = {"plain": REACHES["closure"](weight, False)}
    variants |= {"right": REACHES[reach](own, False), "wrong": REACHES[reach](own, True)}
    results = specgen.check(variants, (torch.randn(4, 8),), GRADIENTS)
    found = {r.variant: r.status for r in results if r.part == "gradients"}
    assert found == {"right": "pass", "wrong": "fail"}
    assert weight.grad is None and own.grad is None


@pytest.mark.parametrize(
    "checks", [GRADIENTS, {"timing": {"repeats": 2}}, {"stress": {"trials": 1}}]
)
def test_the_callers_own_modules_are_left_as_they_were(checks):
    norm = nn.BatchNorm1d(8)
    norm.weight.grad = gradient = torch.ones(8)
    before = copy.deepcopy(norm.state_dict())
    specgen.check({"a": lambda x: norm(x), "b": lambda x: norm(x + 0)}, torch.randn(4, 8), checks)
    torch.testing.assert_close(norm.state_dict(), before, rtol=0, atol=0)
    assert norm.weight.grad is gradient and gradient.eq(1).all() and norm.bias.grad is None


def test_running_statistics_in_a_closure_are_compared():
    slow, fast = nn.BatchNorm1d(8), nn.BatchNorm1d(8, momentum=0.9)
    variants = {"slow": lambda x: slow(x), "fast": lambda x: fast(x)}
    results = specgen.check(variants, torch.randn(4, 8), "equivalence")
    assert [r.part for r in results if r.status == "fail"] == ["state"]


@pytest.mark.parametrize(
    "hook",
    [
        lambda model: model.register_forward_hook(lambda module, args, y: y + 1),
        lambda model: model.weight.register_hook(lambda gradient: 2 * gradient),
        lambda model: model.register_full_backward_hook(lambda module, g, _: (2 * g[0],)),
    ],
)
def test_a_hook_survives_the_copy(hook):
    hook(hooked := copy.deepcopy(model := nn.Linear(8, 8)))
    results = specgen.check({"plain": model, "hooked": hooked}, torch.randn(4, 8), GRADIENTS)
    assert results.exit_code == 1


IN_BACKWARD = """
code: |
  class Doubling(torch.autograd.Function):
      @staticmethod
      def forward(context, x, count):
          context.x, context.count = x, count
          return x * 2

      @staticmethod
      def backward(context, gradient):
          result = gradient * 2
          %s
          return result, None

  class Counted(nn.Module):
      def __init__(self):
          super().__init__()
          self.register_buffer("count", torch.randn(2))
inputs: {x: [8]}
model: Counted()
variants: {plain: {call: x * 2}, mine: {call: "Doubling.apply(x, model.count)"}}
checks: {equivalence: {gradients: true}}
"""


@pytest.mark.parametrize(
    ("line", "part", "told"),
    [
        ("context.count += 1", "state", "count"),
        ("context.x.data.zero_()", "inputs", "x"),
        ("gradient.mul_(2)", "inputs", "the gradient from above"),
    ],
)
def test_what_a_backward_overwrites_is_seen(run, line, part, told):
    done = run(IN_BACKWARD % line)
    assert done.code == 1 and told in done.reason("mine", f"equivalence/{part}")


@pytest.mark.parametrize(
    "wrapped", ["nn.DataParallel(%s)", "torch.compile(%s, backend='eager')", "%s"]
)
def test_tied_weights_and_wrappers_need_no_map(run, wrapped):
    done = run(f"""
        code: |
          def tied():
              model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
              model[1].weight = model[0].weight
              return model
        inputs: {{x: [4, 8]}}
        model: tied()
        variants: {{plain: , mine: {{model: "{wrapped % "tied()"}"}}}}
        checks: {{equivalence: {{gradients: true}}}}
        """)
    assert done.code == 0 and done.status("mine", "equivalence/gradients") == "pass"


@pytest.mark.parametrize("first", ["x.nothing", "x + 1"])
def test_the_watched_call_does_not_use_up_a_fault_of_the_first_call(run, first):
    done = run(f"""
        code: CALLS = []
        inputs: {{x: [8]}}
        variants: {{a: {{call: x}}, b: {{call: "x if CALLS.append(0) or CALLS[1:] else {first}"}}}}
        checks: {{equivalence: }}
        """)
    assert done.code == 1

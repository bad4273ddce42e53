import copy
import functools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import specgen

QUICK = {"equivalence": None, "timing": {"budget": 0.05}}


def statuses(results):
    return {(r.variant, f"{r.check}/{r.part}"): r.status for r in results}


@pytest.mark.slow
def test_functions_are_checked_and_only_the_right_one_gets_a_speed_up():
    x, w = torch.randn(4, 8), torch.randn(8, 8)
    variants = {"plain": torch.matmul, "mine": lambda a, b: a @ b, "wrong": lambda a, b: a @ b.T}
    results = specgen.check(variants, (x, w), QUICK)
    assert [r.variant for r in results if "speedup" in r.metrics] == ["mine"]
    assert statuses(results)["wrong", "equivalence/output"] == "fail" and not results.ok


@pytest.mark.slow
def test_keywords_and_options_mean_what_they_do_in_a_spec():
    variants = {"exact": F.gelu, "tanh": functools.partial(F.gelu, approximate="tanh")}
    inputs = {"input": torch.randn(64)}
    assert not specgen.check(variants, inputs, "equivalence")
    assert specgen.check(variants, inputs, {"equivalence": {"atol": 1e-3}})
    assert not specgen.check(
        variants, inputs, {"equivalence": {"atol": 1e-3, "assert": ["max_error == 0"]}}
    )


@pytest.mark.slow
def test_modules_inputs_closures_and_random_state_are_left_as_they_were():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout()).train()
    other, x = copy.deepcopy(model), torch.randn(4, 8, requires_grad=True)
    given, states = x.detach().clone(), (torch.get_rng_state(), random.getstate())
    before = copy.deepcopy(model.state_dict())
    checks = QUICK | {"equivalence": {"gradients": True}}
    results = specgen.check({"a": model, "b": other}, (x,), checks)
    results.assert_ok()
    assert {"state", "gradients"} <= {r.part for r in results}
    specgen.check({"a": lambda x: model(x), "b": lambda x: other(x.detach().mul_(2))}, (x,), checks)
    for one in (model, other):
        torch.testing.assert_close(one.state_dict(), before, rtol=0, atol=0)
        assert one.training and all(p.grad is None for p in one.parameters())
    assert torch.equal(x, given) and x.grad is None
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]


@pytest.mark.slow
def test_a_module_keeps_its_own_weights_and_mode():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Dropout()).eval(), torch.randn(
        4, 8
    )
    variants = {"model": model, "closure": lambda x: model(x), "method": model.forward}
    variants |= {"training": copy.deepcopy(model).train(), "other": copy.deepcopy(model)}
    variants["other"][0].reset_parameters()
    found = [r.status for r in specgen.check(variants, (x,), "equivalence")]
    assert found == ["pass", "pass", "fail", "fail"]


@pytest.mark.slow
def test_twin_modules_get_other_weights_and_the_place_is_named():
    class Forgetful(nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, (8,)) * self.weight

    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    mine = nn.Sequential(copy.deepcopy(model[0]), Forgetful(8))
    checks = {"stress": {"parts": ["weights"]}, "explain": None}
    stress, explain = specgen.check({"model": model, "mine": mine}, (torch.randn(4, 8),), checks)
    assert (stress.status, explain.metrics["where"]) == ("fail", "1")


def test_stress_varies_values_and_the_sizes_that_the_drawing_function_takes():
    def draw(rows=4, columns=64):
        return torch.randn(rows, columns)

    def library(x):
        return x.softmax(-1)

    variants = {"library": library, "unshifted": lambda x: x.exp() / x.exp().sum(-1, True)}
    variants["blocks"] = lambda x: (
        x - x[:, : max(32, x.shape[1] // 32 * 32)].logsumexp(-1, True)
    ).exp()
    results = specgen.check(
        variants, draw, {"stress": {"parts": ["values", "sizes"], "trials": 40}}
    )
    reasons = {(r.variant, r.part): r.reason for r in results if r.status == "fail"}
    assert (
        "x scaled by" in reasons["unshifted", "values"]
        and "columns=33" in reasons["blocks", "sizes"]
    )


def test_a_variant_that_raises_is_a_result():
    (result,) = specgen.check(
        {"a": torch.neg, "b": lambda x: x.nothing}, torch.ones(2), "equivalence"
    )
    assert result.status == "error" and "x.nothing" in result.reason


@pytest.mark.parametrize(
    ("variants", "inputs", "checks", "told"),
    [
        ([torch.neg], (), "timing", "maps names to functions"),
        ({"a": nn.ReLU}, (), "timing", "must be a function or a module"),
        ({"a": torch.neg}, (), "timng", "did you mean `timing`"),
        ({"a": torch.neg}, (), {"timing": {"budjet": 1}}, "did you mean `budget`"),
        ({"a": torch.neg}, (), "memory", "memory needs a spec"),
        ({"a": torch.neg}, (), [], "checks"),
        ({"a": torch.neg}, lambda n: torch.ones(n), "timing", "needs a default for n"),
    ],
)
def test_a_mistake_is_an_error(variants, inputs, checks, told):
    with pytest.raises(specgen.Error, match=told):
        specgen.check(variants, inputs, checks)

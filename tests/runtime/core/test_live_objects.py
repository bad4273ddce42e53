"""The harness as a library: no spec, no script, and callables that have no code of their own."""

import functools

import pytest
import torch
from torch import nn

from specgen.runtime.backends.compile import CompileBackend
from specgen.runtime.backends.script import ScriptBackend
from specgen.runtime.backends.trace import TraceBackend
from specgen.runtime.checks.equivalence.check import Equivalence
from specgen.runtime.checks.timing.check import Timing
from specgen.runtime.core.case import select_cases
from specgen.runtime.core.lineup import Lineup
from specgen.runtime.core.results import Status
from specgen.runtime.core.scenario import Scenario, Variant
from specgen.runtime.core.session import Session


def results_of(variants, *checks):
    scenario = Scenario("live", variants, checks, inputs={"x": torch.randn(4, 8)})
    (case,) = select_cases(Session(scenario))
    lineup = Lineup(case)
    return {(r.variant, r.check): r for check in checks for r in lineup.results(check)}


def in_steps(values):
    kept = values > 0
    return values * kept


def broken(x):
    return x @ x


def test_builtins_modules_partials_and_methods(capsys):
    calls = {
        "builtin": torch.relu,
        "module": nn.ReLU(),
        "partial": functools.partial(torch.clamp, min=0),
        "method": nn.ReLU().forward,
        "wrong": torch.abs,
    }
    variants = {name: Variant(call, takes=["x"]) for name, call in calls.items()}
    found = results_of(variants, Equivalence(gradients=True), Timing(budget=0.02))
    statuses = [result.status for result in found.values()]
    assert statuses == [Status.PASS] * 3 + [Status.FAIL] + [Status.PASS] * 4 + [Status.INCONCLUSIVE]
    assert found["module", "timing"].metrics["checked"] and capsys.readouterr().out == ""


@pytest.mark.parametrize("call", [in_steps, nn.ReLU()], ids=["function", "module"])
@pytest.mark.parametrize("backend", [ScriptBackend, TraceBackend, CompileBackend])
def test_backends(backend, call):
    options = {"backend": "eager"} if backend is CompileBackend else {}
    built = Variant(call, takes=["x"], backend=backend, options=options)
    found = results_of({"plain": Variant(torch.relu, takes=["x"]), "built": built}, Equivalence())
    assert [(result.status, result.reason) for result in found.values()] == [(Status.PASS, None)]


def test_an_error_names_the_callers_line():
    found = results_of({"plain": Variant(lambda x: x), "broken": Variant(broken)}, Equivalence())
    line = broken.__code__.co_firstlineno + 1
    assert found["broken", "equivalence"].reason.endswith(f"objects.py:{line}: return x @ x")

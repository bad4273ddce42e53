"""Each kind of wrong work, through each way in, under each registered check that claims it."""

import functools
import importlib
import json
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import specgen
from repositories import Repository
from specgen.compiler.emitting.fragments import homes
from specgen.compiler.registry import registered
from specgen.runtime.core.declaration import Defect
from specgen.runtime.core.results import Role
from support import COMMAND, read_results, run_script, write_spec

ABSENT = "absent rival"
LIBRARY = """
import torch
from torch import nn

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        seeded = torch.Generator().manual_seed(0)
        self.table = nn.Parameter(torch.randn(20, 20, generator=seeded))
        self.register_buffer("total", torch.randn(20, generator=seeded))

    def forward(self, ids, x):
        self.total += x.detach()
        return self.table[ids] * x

    def sample(self, ids, x):
        return self(ids, x) + torch.rand(())

    def generate(self, ids, x):
        for _ in range(3):
            ids = torch.cat([ids, self(ids, x)[:, -1:].argmax(-1)], 1)
        return ids

KEPT = {}

class Mine(Plain):
    def forward(self, ids, x):
        y = super().forward(ids, x)
        %s
        return y

def mine(model):
    model.__class__ = Mine
    return model
"""
PLANTED = {
    None: "",
    Defect.VALUE: "y = y.roll(1, -1)",
    Defect.LOSSY_VALUE: "y = y.roll(1, -1)",
    Defect.GRADIENT: "y = y.detach() + 2 * (y - y.detach())",
    Defect.BUFFER: "self.total += 1",
    Defect.OVERWRITTEN_INPUT: "x.detach().zero_()",
    Defect.CACHED_RESULT: "y = KEPT.setdefault(y.shape, y.detach())",
    ABSENT: "__import__('nowhere')",
}
# Beyond its defaults, a check needs only what makes it quick, or judge a lossy variant.
OPTIONS = {
    "stress": {"trials": 2},
    "distribution": {"draws": 500},
    "quality": {"trials": 4, "assert": ["cosine.min > 0.99"]},
    "generation": {"budget": 0.01, "assert": ["top1.mean > 0.9"]},
}


def checks_for(check, fault):
    with_gradients = {"equivalence": {"gradients": True}} if fault == Defect.GRADIENT else {}
    return {check: OPTIONS.get(check)} | with_gradients


def spec_of(check, fault, method):
    mine = {"model": "mine(model)", "lossy": fault == Defect.LOSSY_VALUE}
    spec = {
        "threads": 1,
        "path": ["../src"],
        "imports": ["from planted import Plain, mine"],
        "inputs": {"ids": {"shape": [2, 3], "dtype": "int64", "range": [0, 20]}, "x": [20]},
        "model": "Plain()",
        "call": f"model.{method}(ids, x)",
        "variants": {"plain": None, "mine": mine},
        "checks": checks_for(check, fault),
    }
    if fault == ABSENT:
        mine["imports"] = ["import nowhere"]
    return json.dumps(spec)


def plant(check, fault, method):
    write_spec("src", LIBRARY % PLANTED[fault], "planted.py")
    write_spec("specs", spec_of(check, fault, method))
    sys.modules.pop("planted", None)


def failing(results):
    return {result["check"] for result in results if result["status"] == "fail"}


def by_script(check, fault, method):
    """Each way in gives whether it said OK, and the checks that failed."""
    plant(check, fault, method)
    done = run_script(specgen.build("specs/spec.yaml"), folder=".")
    is_ok = done.printed.splitlines()[-1].startswith("OK")
    assert not (fault and done.code == 0)
    return is_ok, failing(done.results)


def by_run(check, fault, method, *flags):
    plant(check, fault, method)
    return run_with(*flags)


def run_with(*flags):
    command = [*COMMAND, "specs", "--json", "r.json", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    is_ok = done.stdout.splitlines()[-1].startswith("OK")
    assert is_ok == (done.returncode == 0)
    return is_ok, failing(read_results(Path("r.json")))


def by_against(check, fault, method):
    plant(check, ABSENT if fault == ABSENT else None, method)
    Repository(".").commit({"specs/spec.yaml": spec_of(check, fault, method)})
    return by_run(check, fault, method, "--against", "HEAD")


def by_pytest(check, fault, method):
    plant(check, fault, method)
    command = [sys.executable, "-c", "import pytest; raise SystemExit(pytest.main())"]
    done = subprocess.run([*command, "--specgen", "specs"], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done.returncode == 0, set(re.findall(r"\| (\w+)\S* +\| fail", done.stdout))


def by_check(check, fault, method):
    plant(check, fault, method)
    library = runpy.run_path("src/planted.py")
    models = {"plain": library["Plain"](), "mine": library["Mine"]()}
    results = specgen.check(
        {name: getattr(model, method) for name, model in models.items()},
        lambda: (torch.randint(20, (2, 3)), torch.randn(20)),
        checks_for(check, fault),
    )
    print(results)
    return results.ok, {result.check for result in results if result.status == "fail"}


def declaration_of(check):
    plugin = registered("checks")[check]
    module = plugin.module or f"specgen.runtime.{homes()[plugin.symbol]}"
    return getattr(importlib.import_module(module), plugin.symbol)


@functools.cache
def method_for(check):
    """Which of the model's methods is work that this check can pass."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return next(
            name for name in ("forward", "generate", "sample") if by_script(check, None, name)[0]
        )


PROOFS = [name for name in registered("checks") if declaration_of(name).role == Role.PROOF]
WAYS = [
    pytest.param(way, marks=[] if way is by_check else pytest.mark.slow)
    for way in (by_script, by_run, by_pytest, by_check, by_against)
]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The library changes within a second.


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("check", PROOFS)
@pytest.mark.one_in(2)
def test_right_work_is_ok(check, way):
    assert way(check, None, method_for(check)) == (True, set())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("check", "fault"),
    [(check, fault) for check in PROOFS for fault in (*declaration_of(check).covers, ABSENT)],
    ids=lambda value: getattr(value, "name", value),
)
@pytest.mark.one_in(3)
def test_wrong_work_is_never_ok(check, fault, way):
    is_ok, failed = way(check, fault, method_for(check))
    assert not is_ok
    assert fault == ABSENT or check in failed


def as_a_commit():
    Repository(".").commit({})
    return "--against", "HEAD"


def as_an_environment():
    shutil.copytree("src", "old")
    return "--env", "old:PYTHONPATH=old", "--env", "new:PYTHONPATH=src"


def as_a_recording():
    subprocess.run([*COMMAND[:-1], "record", "specs/spec.yaml", "-o", "past.zip"], check=True)
    return "--against", "past.zip"


@pytest.mark.slow
@pytest.mark.parametrize("keep", [as_a_commit, as_an_environment, as_a_recording])
@pytest.mark.parametrize("check", PROOFS)
@pytest.mark.one_in(12)
def test_a_lone_variant_is_held_against_its_own_past(check, keep):
    """Each fault is a case of one run."""
    faults = [None, *declaration_of(check).covers]
    spec = json.loads(spec_of(check, None, method_for(check)))
    spec["checks"] = checks_for(check, Defect.GRADIENT if Defect.GRADIENT in faults else None)
    spec["sweep"], spec["variants"] = {"fault": list(range(len(faults)))}, {"mine": None}
    spec["model"] = "(lambda model: setattr(model, 'fault', fault) or mine(model))(Plain())"
    if keep is as_an_environment:
        del spec["path"]
    write_spec("specs", json.dumps(spec))
    write_spec("src", LIBRARY % "", "planted.py")
    flags = keep()
    lines = [f"if self.fault == {k}: {PLANTED[one]}" for k, one in enumerate(faults) if one]
    write_spec("src", LIBRARY % "\n        ".join(lines), "planted.py")
    assert run_with(*flags, "--case", "0") == (True, set())
    assert not run_with(*flags)[0]
    results = read_results(Path("r.json"))
    for number in range(1, len(faults)):
        assert check in failing(r for r in results if r["case"]["fault"] == number), faults[number]
    if check == PROOFS[0]:
        Path("src/planted.py").rename("src/renamed.py")
        assert not run_with(*flags)[0]


def test_every_kind_of_fault_is_planted_and_claimed():
    claimed = {fault for check in PROOFS for fault in declaration_of(check).covers}
    assert claimed == set(Defect) <= PLANTED.keys()

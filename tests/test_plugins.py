"""The example package, installed as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, read_results, write_spec

pytestmark = [pytest.mark.slow, pytest.mark.real_start]

SPEC = """
code: "Ulps = ulps_between = max = None"
inputs: {x: [64]}
variants:
  plain: {call: x * 3}
  near: {call: x + x + x, backend: make_fx}
  far: {call: x * 3.001}
checks:
  ulps: {most: 2, assert: [ulps >= 0]}
  timing: {repeats: 3}
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source") / "plugin", tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "examples/plugin", source)
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    return site


@pytest.fixture
def site(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(installed, tmp_path / "site")


def python(*words, site=None):
    environment = os.environ | {"PYTHONPATH": str(site or "")}
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def assert_judged(results):
    found = {(r["variant"], r["check"]): r for r in results}
    assert (found["near", "ulps"]["status"], found["far", "ulps"]["status"]) == ("pass", "fail")
    assert "ulps/" not in found["far", "timing"]["reason"]
    assert "ulps did not hold" in found["far", "timing"]["reason"]
    assert "speedup" not in found["far", "timing"]["metrics"]


@pytest.mark.parametrize("harness", ["inline", "shared"])
def test_the_script_holds_the_check_and_the_backend_and_needs_no_package(site, harness):
    write_spec("specs", SPEC)
    assert (
        python("-m", "specgen", "build", "specs", "--harness", harness, site=site).returncode == 0
    )
    assert python("generated/spec.py", "--json", "r.json").returncode == 1
    assert_judged(read_results(Path("r.json")))


def test_run_and_reports_know_it(site):
    write_spec("specs", SPEC)
    assert python("-m", "specgen", "run", "specs", "--json", "r.json", site=site).returncode == 1
    assert_judged(read_results(Path("r.json")))
    assert "ulps off" in python("-m", "specgen", "report", "r.json").stdout


def test_it_joins_the_table_of_planted_faults(site):
    table = str(ROOT / "tests/test_planted_faults.py")
    done = python("-m", "pytest", "-q", table, "-k", "ulps and (by_run or commit)", site=site)
    assert done.returncode == 0 and "5 passed" in done.stdout


@pytest.mark.parametrize(
    ("file", "text", "told"),
    [
        ("ulps.json", '{"properties": 1}', "cannot use the entry point ulps"),
        ("ulps.py", "import specgen.plugin\nclass Ulps: ...", "write `from MODULE import NAME`"),
        ("ulps.py", "class Other: ...", "it is not defined there"),
        ("ulps.json", '{"properties": {"must": {}}}', "did you mean `must`"),
    ],
)
def test_a_mistake_in_the_package_is_named(site, file, text, told):
    (site / "specgen_ulps" / file).write_text(text)
    write_spec("specs", SPEC)
    done = python("-m", "specgen", "build", "specs", site=site)
    assert done.returncode == 1 and told in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_proof_that_cannot_cross_is_an_unmet_request(site, tmp_path, monkeypatch):
    source = site / "specgen_ulps/ulps.py"
    source.write_text(source.read_text().replace("crosses = True", ""))
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(
        "inputs: {x: [4]}\ncall: x + 1\nvariants: {a: , b: }\nchecks: {ulps: }"
    )
    done = python("-m", "specgen", "run", "a.yaml", "--env", "other:A=1", site=site)
    assert done.returncode == 3 and "nothing passed ulps in other against current" in done.stdout

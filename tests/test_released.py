"""Both promises of compatibility, on the specs, result files and recordings of each release."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from specgen.compiler.api import compile_spec
from support import ROOT, write_spec

RELEASED = ROOT / "tests/released"
SPECS = sorted(RELEASED.glob("*/specs/**/*.yaml"))
RESULTS = sorted(RELEASED.glob("*/results/*.json"))
RECORDINGS = sorted(RELEASED.glob("*/recordings/*"))


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.stem)
@pytest.mark.sampled
def test_a_released_spec_builds_into_one_file(specgen, spec):
    shutil.copytree(spec.parent, "mine")
    done = specgen("build", f"mine/{spec.name}")
    assert done.output == f"wrote generated/{spec.stem}.py\n"
    assert "def main(" in Path(f"generated/{spec.stem}.py").read_text("utf-8")
    assert compile(compile_spec(spec), spec.name, "exec").co_names


@pytest.mark.slow
def test_released_specs_and_flags_give_the_released_results(run_suite):
    """suite.json came from this command, on these specs."""
    names = "unary serving training/fused_sgd graphs/inplace graphs/conv_arguments learn/settings"
    for name in [*(f"{name}.yaml" for name in names.split()), "graphs/conv_block.py"]:
        Path("specs", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(RELEASED / "1/specs" / name, Path("specs", name))

    def outline(results):
        keys = "spec", "case", "device", "variant", "check", "part"
        return {repr([r[k] for k in keys]): r for r in results if r["device"] == "cpu"}

    new = outline(run_suite("--repeats", 10, "--budget", 0.05).results)
    old = outline(json.loads((RELEASED / "1/results/suite.json").read_text())["results"])
    assert {k: r["status"] for k, r in new.items()} == {k: r["status"] for k, r in old.items()}
    for key, result in old.items():
        assert result["metrics"].keys() <= new[key]["metrics"].keys(), key


@pytest.mark.parametrize("saved", RESULTS, ids=lambda saved: saved.stem)
def test_a_released_result_file_opens_whole(specgen, saved):
    """The CSV beside it is the release's own report."""
    assert specgen("report", saved, "-o", "now.csv").exit_code == 0
    then, now = (
        list(csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True)))
        for path in (saved.with_suffix(".csv"), Path("now.csv"))
    )
    assert len(now) == len(json.loads(saved.read_text())["results"])
    assert all(old.items() <= new.items() for old, new in zip(then, now, strict=True))
    for suffix in ("html", "md", "xml", "json"):
        assert specgen("report", saved, "-o", f"report.{suffix}").exit_code == 0
    done = specgen("compare", "--strict", saved, saved)
    assert done.exit_code == 0 and done.output.endswith(f": {len(now)} compared\n")


@pytest.mark.slow
@pytest.mark.parametrize("saved", RECORDINGS, ids=lambda saved: saved.stem)
def test_a_released_recording_passes_right_work_and_fails_wrong(run_suite, saved):
    """These were made on torch 2.8. The right work rounds otherwise, and renames the layers."""
    text = (saved.parents[1] / "specs" / f"{saved.stem}.yaml").read_text()
    text = text.replace("nn.Sequential(", "nn.Sequential(nn.Identity(), ")
    for output, code in (("output * 3 / 3", 0), ("output * 1.001", 1)):
        write_spec("specs", f"{text}output: {output}\n", f"{saved.stem}.yaml")
        assert run_suite("--against", saved).code == code

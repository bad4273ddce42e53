"""Runs every committed script at a small size. Needs only torch and pytest."""

import os
import re
import subprocess
import sys

import pytest

from support import ROOT, read_results, run_script

pytestmark = pytest.mark.slow

SCRIPTS = sorted((ROOT / "generated").rglob("[!_]*.py"))
SMALL = {
    "unary": "--batch-size 8",
    "broadcast_matmul": "--batch 4",
    "reid": "--batch 8 --height 32 --width 16 --targets grouped",
    "functional": "--steps 20 --variant nnc_jit script func",
    "operators": "--case op=expm1 op=logsigmoid --variant onnxruntime",
    "conv_backends": "--batch 1",
    # Compiling these takes minutes, and is left to `make test-compat`.
    "resnet50": "--size 32 --variant onnxruntime",
    "distilbert": "--length 8 --variant onnxruntime",
    "backends": "--variant script trace export fx",
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_script_passes(script, tmp_path):
    small = SMALL.get(script.stem, "").split()
    command = [sys.executable, script, "--budget", "0.05", "--json", "r.json", *small]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "inconclusive" not in {r["status"] for r in read_results(tmp_path / "r.json")}


@pytest.mark.parametrize(
    "spec", sorted((ROOT / "specs").rglob("*.yaml")), ids=lambda spec: spec.stem
)
def test_spec_points_editors_at_the_schema(spec):
    schema = os.path.relpath(ROOT / "schema/spec.schema.json", spec.parent)
    assert spec.read_text("utf-8").startswith(f"# yaml-language-server: $schema={schema}\n")


GUIDE = re.findall(
    r"```yaml\n(.*?)```\n\n```console\n(.*?)```", (ROOT / "docs/guide.md").read_text("utf-8"), re.S
)


@pytest.mark.parametrize("task", range(4))
def test_the_guide_shows_what_its_specs_print(run, task):
    def outline(printed):
        return re.findall(r"^\| (\w+) +\| ([\w/]+) +\| (\w+)", printed, re.M)

    spec, shown = GUIDE[task]
    assert outline(run(spec, "--budget", 0.05).printed) == outline(shown) != []


def run_unary(folder):
    return run_script(
        ROOT / "generated/unary.py", "--device", "cpu", "--repeats", 100, folder=folder
    )


def test_unary_against_fbgemm(tmp_path):
    pytest.importorskip("fbgemm_gpu")
    done = run_unary(tmp_path)
    assert done.code == 0
    assert [r["status"] for r in done.results if r["variant"] == "fbgemm"] == [
        "pass",
        "xfail",
        "pass",
        "skipped",
    ]
    assert done.metric("fbgemm", "timing/forward", "calls") == 100
    assert done.metric("fbgemm", "timing/backward", "seconds") is None


def test_unary_without_fbgemm(tmp_path, monkeypatch):
    class Absent:
        def find_spec(self, name, path, target=None):
            if name == "fbgemm_gpu":
                raise ModuleNotFoundError(name=name)

    monkeypatch.setattr(sys, "meta_path", [Absent(), *sys.meta_path])
    for name in [name for name in sys.modules if name.startswith("fbgemm_gpu")]:
        monkeypatch.delitem(sys.modules, name)
    done = run_unary(tmp_path)
    assert done.code == 0
    assert {(r["variant"], r["status"]) for r in done.results} == {
        ("embedding_bag", "pass"),
        ("fbgemm", "skipped"),
        ("gather", "pass"),
    }


def test_the_stress_page_shows_what_its_spec_finds(run):
    page = (ROOT / "docs/stress.md").read_text("utf-8")
    spec, shown = re.search(r"```yaml\n(.*?)```\n\n```console\n(.*?)```", page, re.S).groups()
    replays = re.compile("replay: .*")
    assert replays.findall(run(spec).printed) == replays.findall(shown) != []

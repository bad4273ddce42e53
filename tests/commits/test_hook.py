"""The hooks, under pre-commit itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from repositories import SPEC, Repository, library
from support import ROOT

pytestmark = pytest.mark.slow


def test_the_hooks_stop_a_stale_script_and_a_changed_output(tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    hooks, mine = Repository(tmp_path / "hooks"), Repository(tmp_path / "mine")
    rev = hooks.commit({".pre-commit-hooks.yaml": (ROOT / ".pre-commit-hooks.yaml").read_text()})
    config = f"repos: [{{repo: {hooks.folder}, rev: '{rev}', hooks: [id: specgen-check, id: specgen-gate]}}]"
    spec = SPEC.replace("timing: {budget: 0.05}", "equivalence: ")
    mine.commit(
        {".pre-commit-config.yaml": config, "specs/a.yaml": spec, "src/mylib.py": library()}
    )

    def shell(command):
        done = subprocess.run(command, shell=True, cwd=mine.folder, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert shell("pre-commit install")[0] == 0
    mine.write({"src/mylib.py": library("F.relu(x)")})
    code, printed = shell("git commit -am relu")
    assert code == 1 and "missing: generated/a.py" in printed and "elements differ" in printed
    mine.write({"src/mylib.py": library("F.gelu(x) * 1")})
    code, printed = shell("specgen build specs && git add -A && git commit -m same")
    assert code == 0 and printed.count("Passed") == 2
    assert mine.git("status", "--porcelain") == ""

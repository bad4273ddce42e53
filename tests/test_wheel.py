import os
import shutil
import subprocess
import sys

import pytest

from repositories import SPEC, Repository, library
from support import ROOT, write_spec

pytestmark = pytest.mark.slow


@pytest.mark.real_start
def test_an_installed_wheel_builds_and_runs_a_spec(tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    for folder in ("gen", "templates", "schema"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    shipped = sorted(p.name for p in source.glob("*/**/*") if p.is_file())
    write_spec(work, "inputs: {x: [4]}\ncall: x + 1\nchecks: {equivalence: }", "specs/a.yaml")

    def python(*args):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            [sys.executable, *args], cwd=work, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source)
    python("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    installed = (p for p in (site / "specgen").rglob("*") if p.is_file() and p.suffix != ".pyc")
    assert sorted(p.name for p in installed) == shipped
    assert python("-c", "import specgen.runtime as t; print(t.__file__)").startswith(str(site))
    python(site / "bin/specgen", "build", "specs")
    assert "OK: 1 pass" in python("generated/a.py")

    live = "import specgen, torch; print(specgen.check({'a': abs}, [torch.ones(2)], 'equivalence'))"
    assert "OK: 1 pass" in python("-c", live)
    repository = Repository(work)
    good = repository.commit({"specs/work.yaml": SPEC, "src/mylib/__init__.py": library()})
    assert "1 passed" in python("-m", "pytest", "--specgen", "specs/work.yaml")
    repository.commit({"src/mylib/__init__.py": library("F.relu(x)")}, "to relu")
    found = python(site / "bin/specgen", "bisect", "specs/work.yaml", "--good", good)
    assert found.endswith("to relu\n")

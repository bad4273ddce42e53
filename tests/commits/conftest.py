import subprocess

import pytest

from repositories import Repository
from support import COMMAND, Run, read_results


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path / "my project")
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def against(tmp_path):
    def run(*args, paths="specs", revision="HEAD", command=COMMAND):
        saved = tmp_path / "r.json"
        words = [*command, paths, "--against", revision, "--json", saved, *args]
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return Run(done.returncode, done.stdout + done.stderr, read_results(saved))

    return run

import collections
import os
import subprocess
from pathlib import Path

import pytest

import forking
from support import COMMAND, Run, build_script, hide_other_tests, read_results, run_script

# Test processes share the cores, where threads that spin while they wait slow all down.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.pop("COLUMNS", None)  # readline sets it for pytest's workers.
hide_other_tests()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        earlier = seen[function := getattr(item, "function", None)]
        if item.get_closest_marker("sampled") and earlier:
            item.add_marker("slow")
        table = item.get_closest_marker("one_in")
        if earlier % (table.args[0] if table else 2 if item.get_closest_marker("slow") else 1):
            item.add_marker("exhaustive")
        seen[function] += 1


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    with forking.server():
        yield


@pytest.fixture(autouse=True)
def real_start(request, monkeypatch):
    if request.node.get_closest_marker("real_start"):
        monkeypatch.setattr(subprocess, "Popen", forking.RealPopen)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Builds a spec from its text, and runs the script with arguments."""
    monkeypatch.chdir(tmp_path)
    return lambda text, *args: run_script(build_script(tmp_path, text), *args, folder=tmp_path)


@pytest.fixture
def specgen(tmp_path, monkeypatch):
    """Runs the command line in an empty folder."""
    from click.testing import CliRunner

    from specgen.cli import cli

    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def run_suite(tmp_path, monkeypatch):
    """`specgen run specs`, as a real process."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        done = subprocess.run(
            [*COMMAND, "specs", "--json", "r.json", *map(str, args)], capture_output=True, text=True
        )
        print(done.stdout, done.stderr)
        return Run(done.returncode, done.stdout + done.stderr, read_results(Path("r.json")))

    return run

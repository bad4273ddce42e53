"""`path`, and demands that need a second side."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from repositories import SPEC, library
from support import QUICK, write_spec

ALONE = "inputs: {x: [4]}\ncall: x + 1\nchecks: {timing: {%s}}"
SIDES = ("--env", "old:SIDE=0.001", "--env", "new:SIDE=0.02", "--restarts", 6, "--budget", 0.05)


def test_path_comes_first_wherever_the_script_or_its_repro_is_run(specgen, tmp_path, monkeypatch):
    spec = SPEC.replace("call: work(x)", "variants: {a: {call: F.gelu(x)}, b: {call: work(x)}}")
    write_spec("specs", spec.replace("timing: {budget: 0.05}", "equivalence: "))
    write_spec("src", library(), "mylib.py")
    write_spec("installed", "raise ImportError", "mylib.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    assert specgen("build", "specs").exit_code == 0
    done = subprocess.run(
        [sys.executable, tmp_path / "generated/spec.py"], cwd="/", capture_output=True
    )
    assert b"OK: 1 pass" in done.stdout
    assert specgen("repro", "specs/spec.yaml", "-o", "repro.py").exit_code == 0


def test_a_missing_module_says_where_it_was_looked_for(run, tmp_path):
    Path("src").mkdir()
    done = run("path: src\nimports: [import mylib]\ncall: '1'\nchecks: {timing: }")
    reason = done.reason("eager", "timing/forward")
    assert done.code == 3 and f"nor is it in {tmp_path / 'src'}, " in reason and "`path`" in reason


@pytest.mark.parametrize("demand", ["min_speedup: 0.5", "assert: [speedup > 0.5]"])
def test_a_ratio_that_is_never_judged_does_not_pass(run, demand):
    done = run(ALONE % demand, *QUICK)
    assert done.code == 3 and "--against" in done.reason("eager", "timing/forward")


def test_a_ratio_asserted_of_the_baseline_alone_does_not_pass(run):
    variants = "\nvariants: {a: {checks: {timing: {assert: [speedup > 9]}}}, b: }"
    assert run(ALONE % "" + variants, *QUICK).status("a", "timing/forward") == "inconclusive"


@pytest.mark.slow
def test_environments_are_gated_in_every_case_and_share_their_processes(run_suite):
    write_spec(
        "specs",
        """
        imports: [import os, import time]
        sweep: {most: [1, 0.0001]}
        code: |
          with open(os.environ["SIDE"], "a") as file:
              print(os.getpid(), file=file)
        call: time.sleep(float(os.environ["SIDE"])) or 1
        checks: {timing: {assert: [seconds < most, speedup > 0.95]}}
        """,
    )
    done = run_suite(*SIDES)
    timed = [
        (r["status"], (r["reason"] or "")[:14]) for r in done.results if r["check"] == "timing"
    ]
    slow, long = ("fail", "assert speedup"), ("fail", "assert seconds")
    assert done.code == 1 and timed == [("pass", ""), slow, long, long]
    # The leader, one for equivalence, and one for each restart.
    assert len(Path("0.02").read_text().split()) == 8


@pytest.mark.slow
def test_a_pythonpath_that_changes_nothing_is_refused(run_suite):
    write_spec("specs", SPEC.replace("path: [../src]", ""))
    write_spec(".", library(), "mylib.py")
    write_spec("old/src", library("x"), "mylib.py")
    done = run_suite("--env", "old:PYTHONPATH=old")
    assert done.code == 2 and "both sides loaded the same files" in done.printed
    done = run_suite("--env", "old:PYTHONPATH=old/src", "--restarts", 5)
    assert (
        done.code == 1 and f"old loaded mylib from {os.getcwd()}/old/src/mylib.py" in done.printed
    )

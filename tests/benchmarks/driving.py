"""Driving generated scripts from a benchmark."""

import os
import runpy
import subprocess
import sys
import time
import types


def measure_process(*command, code=0):
    """Seconds and peak megabytes of a Python process."""
    began = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) != code:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def load_script(path):
    return types.SimpleNamespace(**runpy.run_path(str(path)))


def lineup_of(script, *args):
    """The first case that the script would run with these arguments."""
    scenario = script.scenario()
    session = script.Session(scenario, script.read_flags(scenario, list(map(str, args))))
    return script.Lineup(script.select_cases(session)[0])


def results_of(lineup, name):
    (check,) = [check for check in lineup.scenario.checks if check.name == name]
    return list(lineup.results(check))

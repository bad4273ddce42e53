"""The gate and bisect on real commits of a small MLP, and the time for a spec of ten cases."""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from load import bursty_load
from repositories import Repository
from timing_accuracy import rate

SPEC = """
path: [../src]
imports: [from mylib.model import Mlp]
params: {batch: 16}
inputs: {x: [batch, 64]}
model: Mlp()
threads: 1
checks: {timing: }
"""
# Both sides wait a little, or the cost of looking at the clock would hide part of the slowdown.
MODEL = """
from time import perf_counter

from torch import nn

from . import other


class Mlp(nn.Sequential):
    def __init__(self):
        super().__init__(*(m for _ in range(8) for m in (nn.Linear(64, 64), nn.ReLU())))

    def forward(self, x):
        began = perf_counter()
        y = super().forward(x)
        end = began + (perf_counter() - began) * 1.02 * {factor}
        while perf_counter() < end:
            pass
        return y
"""
COMMITS = 32


def commit(repository, factor):
    """Each also changes code that is loaded and never called, which moves all that follows it."""
    other = "".join(f"def f{n}(): return {n}\n" for n in range(random.randrange(200)))
    files = {"model.py": MODEL.format(factor=factor), "other.py": other, "__init__.py": ""}
    return repository.commit(
        {f"src/mylib/{k}": v for k, v in files.items()} | {"specs/mlp.yaml": SPEC}
    )


def specgen(repository, *words):
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "specgen", *words],
        cwd=repository.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1, 3), done.stderr
    return {"code": done.returncode, "seconds": time.perf_counter() - began, "printed": done.stdout}


def gate(repository, factor, *words):
    base = commit(repository, 1)
    commit(repository, factor)
    return specgen(repository, "run", "specs", "--against", base, "--min-speedup=0.95", *words)


def bisect(repository):
    good, guilty = commit(repository, 1), random.randrange(COMMITS)
    commits = [commit(repository, 1.1 if n >= guilty else 1) for n in range(COMMITS)]
    found = specgen(repository, "bisect", "specs/mlp.yaml", "--good", good)
    return found | {"is_right": f"first bad commit: {commits[guilty][:7]}" in found["printed"]}


def ten_cases(repository, *words):
    commit(repository, 1)
    repository.commit({"specs/mlp.yaml": SPEC + f"sweep: {{batch: {list(range(8, 88, 8))}}}"})
    return specgen(repository, "run", "specs", *words)


# What is run, how often, what counts, and the target.
ROWS = {
    "Unchanged commits that do not pass": (lambda r: gate(r, 1), 40, lambda t: t["code"], "0"),
    "Commits 10% slower that fail": (lambda r: gate(r, 1.1), 40, lambda t: t["code"] == 1, "95%"),
    "Bisections that name the commit": (bisect, 10, lambda t: t["is_right"], "90%"),
    "Ten cases with `--against`, within 30 s": (
        lambda r: ten_cases(r, "--against=HEAD~1", "--min-speedup=0.95"),
        1,
        lambda t: t["seconds"] < 30,
        "all",
    ),
    "Ten cases with `--env`, within 60 s": (
        lambda r: ten_cases(r, "--env=other:A=1"),
        1,
        lambda t: t["seconds"] < 60,
        "all",
    ),
}


def main():
    conditions = {"quiet": contextlib.nullcontext, "load": bursty_load}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, help="a JSON file for every trial")
    parser.add_argument("--conditions", nargs="+", choices=conditions, default=conditions)
    parser.add_argument("--rows", default="", help="only those whose title holds this")
    parser.add_argument("--share", type=float, default=1, help="of the usual count of trials")
    flags, runs = parser.parse_args(), {}
    print("| Measure | Target | Measured [95% interval] | Median seconds |\n|---|---|---|---|")
    for condition in flags.conditions:
        for title, (trial, count, is_hit, target) in ROWS.items():
            if flags.rows not in title:
                continue
            count = max(1, round(count * flags.share))
            trials = runs[f"{title}, {condition}"] = []
            with tempfile.TemporaryDirectory() as folder, conditions[condition]():
                repository = Repository(folder)
                for _ in range(count):
                    trials.append(trial(repository))
                    if flags.out:
                        flags.out.write_text(json.dumps(runs))
            hits = rate(sum(bool(is_hit(t)) for t in trials), count)
            seconds = statistics.median(t["seconds"] for t in trials)
            print(f"| {title}, {condition} | {target} | {hits} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()

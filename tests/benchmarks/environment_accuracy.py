"""Verdicts across two environments that are the same, or of which one is 5% slower."""

import argparse
import contextlib
import json
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from load import bursty_load
from support import COMMAND, write_spec
from timing_accuracy import MLP, STRETCHED, ninetieth, rate

SLOWDOWN = 1.05
# Both variants are timed in one run, in processes that differ only in FACTOR.
SPEC = MLP | {
    "threads": 1,
    "imports": ["import os"],
    "code": STRETCHED + "factor = 1.02 * float(os.environ['FACTOR'])",
    "variants": {"same": {}, "slowed": {"call": "stretched(model, x, factor)"}},
    "checks": {"timing": None},
}
TRUTHS = {"same": (1, "faster or slower", "5%"), "slowed": (1 / SLOWDOWN, "slower", "90%")}


def trial(folder):
    sides = "--env", "old:FACTOR=1.00", "--env", f"new:FACTOR={SLOWDOWN}"
    began = time.perf_counter()
    command = [*COMMAND, "spec.yaml", *sides, "--json", "r.json"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    results = json.loads(Path(folder, "r.json").read_text())["results"]
    found = {r["variant"]: r["metrics"] for r in results if "speedup" in r["metrics"]}
    return found | {"wall": time.perf_counter() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, help="a JSON file for every trial")
    parser.add_argument("--trials", type=int, default=10, help="for each condition")
    flags, runs = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        write_spec(folder, json.dumps(SPEC))
        for condition, enter in (("quiet", contextlib.nullcontext), ("load", bursty_load)):
            with enter():
                runs[condition] = [trial(folder) for _ in range(flags.trials)]
    if flags.out:
        flags.out.write_text(json.dumps(runs))
    print(
        "| Second environment | Seconds | Called | Target | Measured [95% interval] | 90th percentile of the error |"
    )
    print("|---|---|---|---|---|---|")
    for name, (truth, called, target) in TRUTHS.items():
        for condition, trials in runs.items():
            hits = sum(t[name]["verdict"] in called.split() for t in trials)
            errors = [abs(math.log(t[name]["speedup"] / truth)) for t in trials]
            error = ninetieth(errors)
            wall = statistics.median(t["wall"] for t in trials)
            print(
                f"| {name}, {condition} | {wall:.0f} | {called} | {target} | {rate(hits, len(trials))} | {error:.2%} |"
            )


if __name__ == "__main__":
    main()

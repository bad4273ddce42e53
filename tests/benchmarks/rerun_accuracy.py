"""Whether a rerun lands in the interval of unlike pairs, on a quiet and on a busy machine.

Each round is a new process, which forks a child for each pair once torch has loaded.
"""

import argparse
import contextlib
import functools
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import torch

from driving import lineup_of, load_script, results_of
from load import spinning_load
from support import build_script
from unlike_pairs import HELD_OUT, PAIRS, TUNING, spec_of

CONDITIONS = {
    "1 thread, quiet": (1, contextlib.nullcontext),
    "default threads, quiet": (None, contextlib.nullcontext),
    "1 thread, busy": (1, spinning_load),
    "default threads, busy": (None, spinning_load),
}
UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def plain_time(prepared, draw):
    prepared.start(draw)
    with prepared.entered():
        timer = timeit.Timer(functools.partial(prepared.call, *prepared.args))
        calls = math.ceil(0.02 / min(timer.repeat(3, 1)))
        return min(timer.repeat(5, calls)) / calls


def one_run(path, threads, is_quiet):
    lineup = lineup_of(load_script(path), "--set", f"threads={threads}")
    results_of(lineup, "equivalence")
    began = time.perf_counter()
    results = results_of(lineup, "timing")
    found = results[1].metrics | {"wall": time.perf_counter() - began}
    found["printed"] = [result.summary for result in results]
    if is_quiet:
        found["timeit"] = [plain_time(lineup.prepared(name), lineup.case.draw()) for name in "ab"]
    return found


def one_round(threads, is_quiet, *paths):
    for path in paths:
        if not os.fork():
            print(json.dumps(one_run(path, threads, is_quiet == "True")), flush=True)
            os._exit(0)
        os.wait()


def printed_gap(run):
    """Between the printed speed-up and the ratio of the printed times."""
    words = [re.match(r"([\d.]+) (\w+)", summary) for summary in run["printed"]]
    first, second = (float(word[1]) * UNITS[word[2]] for word in words)
    return abs(first / second / float(re.search(r"([\d.]+)x \[", run["printed"][1])[1]) - 1)


def middle(runs, key="speedup"):
    return statistics.median(run[key] for run in runs if key in run)


def gap_to_timeit(runs):
    return abs(middle(runs) / statistics.median(a / b for a, b in (r["timeit"] for r in runs)) - 1)


def half_width(run):
    return math.log(run.get("speedup_high", math.inf) / run.get("speedup_low", 1)) / 2


def holds(run, value):
    return run.get("speedup_low", 0) <= value <= run.get("speedup_high", math.inf)


def row_of(pairs, quiet):
    """A verdict is wrong if no quiet run's speed-up lies on its side of 1."""
    given = {name: [run for run in runs if "speedup" in run] for name, runs in pairs.items()}
    runs = [(name, run) for name in given for run in given[name]]
    sides = {"faster": lambda ratio: ratio > 1, "slower": lambda ratio: ratio < 1}
    wrong = sum(
        not any(sides[run["verdict"]](other.get("speedup", 1)) for other in quiet[name])
        for name, run in runs
        if run["verdict"] in sides
    )
    gaps = [gap_to_timeit(own) for own in given.values() if own and "timeit" in own[0]]
    return [
        f"{len(runs)} of {sum(map(len, pairs.values()))}",
        f"{sum(holds(run, middle(given[name])) for name, run in runs)}",
        f"{statistics.median(half_width(run) for _, run in runs):.1%}" if runs else "",
        f"{statistics.median(gaps):.1%} ({max(gaps):.1%})" if gaps else "",
        f"{max((printed_gap(run) for _, run in runs), default=0):.1%}",
        f"{wrong}",
        f"{statistics.fmean(run['wall'] for own in pairs.values() for run in own):.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, help="a JSON file for every run")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--busy-runs", type=int, default=4)
    parser.add_argument("--tuning", action="store_true", help="leave the held-out pairs alone")
    parser.add_argument("--conditions", type=int, default=len(CONDITIONS), help="only the first")
    flags, folder, found = parser.parse_args(), tempfile.mkdtemp(), {}
    pairs = TUNING if flags.tuning else PAIRS
    scripts = [
        build_script(folder, json.dumps(spec_of(*pair)), f"pair{index}")
        for index, pair in enumerate(pairs.values())
    ]
    head = "Pairs|Runs with a speed-up|Interval holds the median|Median half-width"
    head += "|Gap to `timeit` (worst pair)|Worst gap to the printed times|Wrong verdicts|Seconds"
    print(f"| {head.replace('|', ' | ')} |\n|{'---|' * 8}")
    for condition, (threads, enter) in list(CONDITIONS.items())[: flags.conditions]:
        command = [sys.executable, __file__, "--round", str(threads or torch.get_num_threads())]
        command += [str(enter is not spinning_load), *scripts]
        count = flags.busy_runs if enter is spinning_load else flags.runs
        with enter():
            rounds = [subprocess.check_output(command).splitlines() for _ in range(count)]
        by_pair = [list(map(json.loads, lines)) for lines in zip(*rounds, strict=True)]
        found[condition] = runs = dict(zip(pairs, by_pair, strict=True))
        for label, names in (("tuning", TUNING), ("held out", HELD_OUT)):
            if chosen := {name: runs[name] for name in names if name in runs}:
                cells = row_of(chosen, found[condition.replace("busy", "quiet")])
                print(f"| {condition}, {label} | {' | '.join(cells)} |", flush=True)
        if flags.out:
            flags.out.write_text(json.dumps(found))


if __name__ == "__main__":
    one_round(*sys.argv[2:]) if sys.argv[1:2] == ["--round"] else main()

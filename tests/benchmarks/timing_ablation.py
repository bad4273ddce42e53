"""What each of the timer's numbers is for: the same runs with and without it, in turns.

Usage: timing_ablation.py [NAME ...]
"""

import collections
import contextlib
import math
import statistics
import sys

from load import spinning_load
from timed_runs import build_at, script
from timing_accuracy import MLP, ONE, SPECS, TWINS, half_width, rounds_of
from unlike_pairs import HELD_OUT, spec_of

RUNS = 6
TOOLS = """
import functools, itertools, time
COUNT = itertools.count()
half_remembered = functools.lru_cache(1)(lambda x: x @ x)
"""
SQUARE = {"x": [128, 128]}


def pair(inputs, baseline, variant, **timing):
    return ONE | spec_of(inputs, baseline, variant) | {"code": TOOLS, "checks": {"timing": timing}}


def now_and_then(every, calls):
    slow = f"[x @ x for _ in range({calls} if next(COUNT) % {every} == 0 else 1)]"
    return pair(SQUARE, "[x @ x for _ in range(2)]", slow)


PROBES = {name: ONE | SPECS[name] for name in (*HELD_OUT, *TWINS, "slowed")}
PROBES |= {
    "a cost in one call of 50, truly 0.67x": now_and_then(50, 101),
    "a cost in one call of 3,000, truly 0.67x": now_and_then(3000, 6001),
    "a third remembered, truly 1x": pair(SQUARE, "x @ x @ x @ x", "half_remembered(x) @ x @ x"),
    "calls of 30 ms": pair({}, "time.sleep(0.03)", "time.sleep(0.01)", repeats=20),
    "a gate at 1": PROBES["slowed"] | {"checks": {"timing": {"min_speedup": 1}}},
    "two threads, truly 0.33x": pair({"x": [512, 512]}, "x @ x", "x @ x @ x @ x") | {"threads": 2},
    "one thread beside two": ONE | MLP | {"variants": {"a": {"threads": 2}, "b": None}},
}
SCAN, CDIST, SOFTMAX, POOL, THREE, MASK = HELD_OUT
# What is changed, on which probe, and whether every core is kept busy.
ROWS = [
    ({"CAN_FORK": False}, MASK),
    ({"ALLOWANCE": 0}, MASK),
    ({"STRETCHES": 40}, SOFTMAX),
    ({"LIVES": 1}, "memory-bound operator"),
    ({"SETTLING": 0}, SCAN),
    ({"UNLIKE": 1}, SOFTMAX),
    ({"SHORTEST_BLOCK": 0.005}, "small MLP"),
    ({"ALIKE": 1}, "1 µs operator"),
    ({"LEAST_UNLIKE": 0}, "1 µs operator"),
    ({"SURE": 0.8}, "small MLP"),
    ({"SAME": 0}, "matmul"),
    ({"HELD_BYTES": 0}, "memory-bound operator"),
    ({"WATCHED_BLOCKS": 10**9}, "small MLP"),
    ({"UNEVEN": 1e9}, "a cost in one call of 50, truly 0.67x"),
    ({"SUSPECT": 1e9}, "a cost in one call of 3,000, truly 0.67x"),
    ({"DISTURBED": 1e9}, "one thread beside two"),
    ({"LONG_CALL": 1e9}, "calls of 30 ms"),
    ({"QUICK_START": 1e9}, CDIST),
    ({"PATIENCE": 1}, "a gate at 1"),
    ({"GROWTH": 1e9}, "a gate at 1"),
    ({"SLOWER": 1e9}, "a third remembered, truly 1x"),
    ({"LOOKS": 1}, "small MLP", True),
    ({"CROWDED": 1e9}, "two threads, truly 0.33x", True),
    ({"HELPING": 1e9}, "two threads, truly 0.33x", True),
]


def summary(runs):
    told, given = [], [run for run in runs if "speedup" in run]
    if given:
        logs = [math.log(run["speedup"]) for run in given]
        width = statistics.median(map(half_width, given))
        told.append(f"{math.exp(statistics.median(logs)):.3g}x ±{width:.1%}")
        told.append(f"range {max(logs) - min(logs):.1%}")
    words = collections.Counter(run.get("verdict", "refused") for run in runs)
    words["remember"] = sum("remembers" in run for run in runs)
    told += [f"{count} {word}" for word, count in words.most_common() if count]
    return ", ".join([*told, f"{statistics.median(run['wall'] for run in runs):.1f} s"])


def main(names):
    scripts = build_at(None, PROBES)
    rows = [row for row in ROWS if not names or row[0].keys() & names]
    found = {}
    for is_busy, enter in enumerate([contextlib.nullcontext, spinning_load]):
        jobs = {}
        for constants, probe, *busy in rows:
            if len(busy) == is_busy:
                args = [] if "calls of" in probe else ["--budget", 0.4]
                jobs[probe, is_busy, "{}"] = script, scripts[probe], args
                jobs[probe, is_busy, str(constants)] = script, scripts[probe], args, constants
        with enter():
            found |= rounds_of(RUNS, lambda number, jobs=jobs: jobs)
    print("| Changed | On | As it is | Changed |\n|---|---|---|---|")
    for constants, probe, *busy in rows:
        cells = (summary(found[probe, len(busy), key]) for key in ("{}", str(constants)))
        ((name, value),) = constants.items()
        print(f"| `{name}` to {value} | {probe}{', busy' * len(busy)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])

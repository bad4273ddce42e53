"""The timer's targets, with release 2 and other timers run in turns with it."""

import argparse
import collections
import contextlib
import json
import math
import statistics
from pathlib import Path

import torch

from load import bursty_load, spinning_load
from peers import peers_for
from timed_runs import RELEASE_2, build_at, loop, one_round, peer, script, tiny_by_timeit
from unlike_pairs import HELD_OUT, PAIRS, TUNING, spec_of

MLP = {
    "inputs": {"x": [16, 64]},
    "model": [{"repeat": 8, "layers": ["nn.Linear(64, 64)", "nn.ReLU()"]}],
}
TWINS = {
    "1 µs operator": {"inputs": {"x": [4]}, "call": "x.neg()"},
    "small MLP": MLP,
    "memory-bound operator": {"inputs": {"x": [2**20]}, "call": "x + 1"},
    "matmul": {"inputs": {"x": [256, 256]}, "call": "x @ x"},
}
# Both sides wait a little, or the cost of looking at the clock would hide part of the 1%.
STRETCHED = """
from time import perf_counter

def stretched(model, x, factor):
    began = perf_counter()
    model(x)
    end = began + (perf_counter() - began) * factor
    while perf_counter() < end:
        pass
"""


SLOWED = MLP | {
    "code": STRETCHED,
    "variants": {
        name: {"call": f"stretched(model, x, {factor})"}
        for name, factor in (("a", 1.02), ("b", 1.02 * 1.01))
    },
}
ONE = {"threads": 1, "checks": {"timing": None}}
SPECS = {name: spec_of(*pair) for name, pair in PAIRS.items()}
SPECS |= {name: ONE | {"variants": {"a": None, "b": None}} | top for name, top in TWINS.items()}
SPECS |= {"slowed": ONE | SLOWED, "tiny": ONE | TWINS["1 µs operator"]}
SPECS["lines"] = SPECS["small MLP"] | {"checks": {"equivalence": None, "timing": None}}
TIMERS = {"release 2": RELEASE_2, "now": None}
THREADS = {"1 thread": ["--set", "threads=1"], "default threads": []}
SIDES = {"faster": 1, "slower": -1}


def rate(hits, count):
    """With Wilson's 95% interval."""
    centre, scale = hits + 1.92, count + 3.84
    half = 1.96 * math.sqrt(hits * (count - hits) / count + 0.96)
    return f"{hits} of {count}: {hits / count:.1%} [{max(0, centre - half) / scale:.1%}, {(centre + half) / scale:.1%}]"


def ninetieth(values):
    return float(torch.tensor(values).quantile(0.9))


def rounds_of(count, jobs_of):
    """By each job's key, what it gave in each round."""
    found = collections.defaultdict(list)
    for number in range(count):
        jobs = jobs_of(number)
        for key, run in zip(jobs, one_round(jobs.values()), strict=True):
            found[key].append(run)
    return found


def middle(runs):
    return statistics.median(run["speedup"] for run in runs if "speedup" in run)


def half_width(run):
    return math.log(run.get("speedup_high", math.inf) / run.get("speedup_low", 1)) / 2


def holding(groups):
    """How many intervals hold the median of their group, of how many, and their half-width."""
    runs = [(run, middle(own)) for own in groups for run in own if "speedup" in run]
    held = sum(
        run.get("speedup_low", 0) <= mid <= run.get("speedup_high", mid) for run, mid in runs
    )
    return f"{held} of {len(runs)}", f"{statistics.median(half_width(r) for r, _ in runs):.1%}"


def gaps_of(runs, loops):
    return {name: abs(math.log(middle(runs[name]) / middle(loops[name]))) for name in runs}


def unlike_rows(scripts, flags, found):
    def jobs_of(args, timers, with_loop):
        jobs = {}
        for name in TUNING if flags.tuning else PAIRS:
            jobs |= {(timer, name): (script, scripts[timer][name], args) for timer in timers}
            jobs |= {("loop", name): (loop, scripts["now"][name], args)} if with_loop else {}
        return jobs

    for threads, args in THREADS.items():
        args = [*args, "--device", flags.device]
        # Release 2 runs in every other round, or this would take too long.
        quiet = rounds_of(flags.runs, lambda n, a=args: jobs_of(a, list(TIMERS)[n % 2 :], True))
        with spinning_load():
            busy = rounds_of(1, lambda n, a=args: jobs_of(a, TIMERS, False))
        found[threads] = {"quiet": list(quiet.items()), "busy": list(busy.items())}
        rows = collections.defaultdict(list)
        for timer in TIMERS:
            runs, loops = (
                {k[1]: v for k, v in quiet.items() if k[0] == t} for t in (timer, "loop")
            )
            for label, names in ("tuning", TUNING), ("held out", HELD_OUT):
                if own := [runs[name] for name in names if name in runs]:
                    held, width = holding(own)
                    rows[f"The interval holds the median, {label}|90%"].append(held)
                    rows[f"Its median half-width, {label}|5%"].append(width)
            gaps = gaps_of(runs, loops)
            far = [f"{name} {gap:.0%}" for name, gap in gaps.items() if gap > 0.1]
            gap = f"{statistics.median(gaps.values()):.1%} ({', '.join(far) or 'none'})"
            rows["Median gap to a plain loop (pairs over 10%)|5%"].append(gap)
            given = [
                (k[1], run) for k in busy for run in busy[k] if k[0] == timer and "verdict" in run
            ]
            wrong = sum(
                all(
                    SIDES.get(run["verdict"], 0) * (r.get("speedup", 1) - 1) < 0 for r in runs[name]
                )
                for name, run in given
            )
            rows["Wrong verdicts on a busy machine|0"].append(f"{wrong} of {len(given)} given")
            wall = statistics.median(run["wall"] for own in runs.values() for run in own)
            rows["Seconds of a default timing|no more"].append(f"{wall:.1f}")
        yield from ([*f"{threads}: {title}".split("|"), *cells] for title, cells in rows.items())


def twin_rows(scripts, flags, found):
    args, peers = ["--budget", 0.3, "--device", flags.device], list(peers_for(flags.device))
    jobs = {(t, name): (script, scripts[t][name], args) for name in TWINS for t in TIMERS}
    others = {
        (other, name): (peer, scripts["now"][name], args, other, flags.device, 0.6)
        for name in TWINS
        for other in peers
    }
    loads = {"quiet": (contextlib.nullcontext, {}), "load": (bursty_load, others)}
    for label, (enter, more) in loads.items():
        with enter():
            found[label] = list(rounds_of(flags.runs, lambda n, more=more: jobs | more).items())

    def verdicts(timer):
        return [
            r.get("verdict") for k in loads for key, rs in found[k] if key[0] == timer for r in rs
        ]

    def error(timer):
        groups = (runs for key, runs in found["load"] if key[0] == timer)
        errors = ([abs(math.log(r["speedup"])) for r in runs if "speedup" in r] for runs in groups)
        return statistics.geometric_mean(map(ninetieth, errors))

    cells = (f"{sum(v in SIDES for v in verdicts(t))} of {len(verdicts(t))}" for t in TIMERS)
    yield "A variant is called faster or slower than itself", "1%", *cells
    yield "90th percentile of the error on twins, under load", "", *(
        f"{error(t):.2%}" for t in TIMERS
    )
    for other in peers:
        cells = (f"{error(other) / error(timer):.0f}" for timer in TIMERS)
        yield f"The error of {other} in equal time, over that", "20", *cells


def small_rows(scripts, flags, found):
    ways = {"release 2": ["--budget", 2.5], "now": ["--precision", 0.003]}
    jobs = {timer: (script, scripts[timer]["slowed"], ways[timer]) for timer in TIMERS}
    found["slowed"] = runs = rounds_of(2 * flags.runs, lambda n: jobs)
    cells = (
        f"{sum(r.get('verdict') == 'slower' for r in own)} of {len(own)},"
        f" in {max(r['wall'] for r in own):.1f} s at most"
        for own in runs.values()
    )
    yield "A 1% slowdown of like work is found", "90% in 10 s", *cells
    jobs = {
        (t, n): (script, scripts[t]["tiny"], ["--budget", 0.1]) for n in range(15) for t in TIMERS
    }
    jobs |= {("timeit", n): (tiny_by_timeit,) for n in range(15)}
    runs = rounds_of(3, lambda n: dict(sorted(jobs.items(), key=lambda job: job[0][1])))
    cells = (
        statistics.median(
            ours["seconds"] / theirs["seconds"]
            for n in range(15)
            for ours, theirs in zip(runs[timer, n], runs["timeit", n], strict=True)
        )
        for timer in TIMERS
    )
    yield "A 1 µs operator's time, over `timeit`'s", "1.05", *(f"{cell:.2f}" for cell in cells)
    lines = (Path(scripts[timer]["lines"]).read_text().count("\n") for timer in TIMERS)
    yield "Lines of a script with equivalence and timing", "5,000", *(f"{n:,}" for n in lines)


def main():
    parts = {"unlike": unlike_rows, "twins": twin_rows, "small": small_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, help="a JSON file for every run")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tuning", action="store_true", help="leave the held-out pairs alone")
    parser.add_argument("--device", default="cpu")
    flags, found = parser.parse_args(), {}
    scripts = {timer: build_at(revision, SPECS) for timer, revision in TIMERS.items()}
    print("| | Target | Release 2 | Now |\n|---|---|---|---|")
    for part in flags.parts:
        for row in parts[part](scripts, flags, found):
            print(f"| {' | '.join(row)} |", flush=True)
            if flags.out:
                flags.out.write_text(json.dumps(found))


if __name__ == "__main__":
    main()

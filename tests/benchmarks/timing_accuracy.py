"""Errors of ratios whose true value is known, beside other tools given the same time."""

import argparse
import contextlib
import functools
import json
import math
import statistics
import tempfile
import time
from pathlib import Path

import torch

from driving import lineup_of, load_script, results_of
from load import bursty_load
from peers import peers_for
from support import build_script

MLP = {
    "inputs": {"x": [16, 64]},
    "model": [{"repeat": 8, "layers": ["nn.Linear(64, 64)", "nn.ReLU()"]}],
}
BIG = {
    "inputs": {"x": [416, 768]},
    "model": [{"repeat": 8, "layers": ["nn.Linear(768, 768)", "nn.ReLU()"]}],
}
# The tools are compared on these first trials; the others only add to the rates.
PEER_TRIALS = 14
# The spec's keys, the keys of both variants, and the budget of each.
WORKLOADS = {
    "1 µs operator": ({"inputs": {"x": [4]}}, {"call": "x.neg()"}, 0.2),
    "small MLP": (MLP, {}, 0.2),
    "memory-bound operator": ({"inputs": {"x": [2**22]}, "call": "x + 1"}, {}, 0.2),
    "2-thread matmul": ({"inputs": {"x": [256, 256]}, "call": "x @ x", "threads": 2}, {}, 0.2),
    "50 ms model": (BIG, {}, 0.5),
    "backward pass": (MLP | {"checks": {"timing": {"phases": ["backward"]}}}, {}, 0.2),
    "compiled MLP": (MLP, {"backend": "compile"}, 0.2),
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


REFUSED = []  # Trials that got no speed-up, and were taken again.


def script_for(top, first, second):
    spec = {"threads": 1, "checks": {"timing": None}, "variants": {"a": first, "b": second}} | top
    return load_script(build_script(tempfile.mkdtemp(), json.dumps(spec)))


def our_trial(lineup):
    began = time.perf_counter()
    result = results_of(lineup, "timing")[-1]
    if result.metrics.get("busy"):
        REFUSED.append(result)
        return our_trial(lineup)
    assert result.status == "pass", result.reason
    return result.metrics | {"wall": time.perf_counter() - began}


def peer_ratio(lineup, peer, seconds):
    times = []
    for name in ("a", "b"):
        prepared, phase = lineup.prepared(name), lineup.phases(lineup.scenario.checks[0].phases)[0]
        prepared.start(lineup.case.draw(), backward=phase == "backward")
        with prepared.entered():
            if phase == "backward":
                # They have no untimed set-up, so they keep one graph.
                call = functools.partial(prepared.forward().sum().backward, retain_graph=True)
            else:
                call = functools.partial(prepared.call, *prepared.args)
            times.append(peer(call, seconds / 2))
    return times[0] / times[1]


def trials_of(script, budget, count, device, peers, truth=1.0):
    lineup = None
    for trial in range(count):
        # Compiling anew for each trial would take too long; the timing itself starts afresh.
        if lineup is None or not hasattr(script, "CompileBackend"):
            lineup = lineup_of(script, "--budget", budget, "--device", device)
        if hasattr(script, "CompileBackend") and not lineup.case.outcomes.known:
            our_trial(lineup)
        ours = our_trial(lineup)
        ratios = {
            name: peer_ratio(lineup, peer, ours["wall"])
            for name, peer in peers.items()
            if trial < PEER_TRIALS
        }
        yield {"truth": truth, "metrics": ours, "ratios": {"specgen": ours["speedup"]} | ratios}


def rate(hits, count):
    """With Wilson's 95% interval."""
    centre, scale = hits + 1.92, count + 3.84
    half = 1.96 * math.sqrt(hits * (count - hits) / count + 0.96)
    return f"{hits} of {count}: {hits / count:.1%} [{max(0, centre - half) / scale:.1%}, {(centre + half) / scale:.1%}]"


def ninetieth(values):
    return float(torch.tensor(values).quantile(0.9))


def ninetieth_error(trials, tool):
    errors = [
        abs(math.log(trial["ratios"][tool] / trial["truth"])) for trial in trials[:PEER_TRIALS]
    ]
    return ninetieth(errors)


def print_rates(runs, slowdowns):
    equal = [t["metrics"] for trials in runs.values() for t in trials if t["truth"] == 1]
    every = [t for trials in runs.values() for t in trials]
    print("\n| Rate | Target | Measured [95% interval] |\n|---|---|---|")
    print(
        f"| A variant against itself is called faster or slower | 1% | {rate(sum(m['verdict'] in ('faster', 'slower') for m in equal), len(equal))} |"
    )
    for where, trials in (("rows above", every), ("1% slowdowns", slowdowns["pooled"])):
        covered = sum(
            t["metrics"]["speedup_low"] <= t["truth"] <= t["metrics"]["speedup_high"]
            for t in trials
        )
        print(
            f"| The 95% interval covers the truth, in the {where} | 93% | {rate(covered, len(trials))} |"
        )
    for condition, trials in slowdowns.items():
        found = sum(t["metrics"]["verdict"] == "slower" for t in trials)
        print(
            f"| A 1% slowdown of the small MLP is found in 1 s, {condition} | 90% | {rate(found, len(trials))} |"
        )
    for tool in ("Timer blocked", "Timer adaptive"):
        loaded = [
            trials
            for name, trials in runs.items()
            if name.endswith("load") and tool in trials[0]["ratios"]
        ]
        if loaded:
            gain = statistics.geometric_mean(
                ninetieth_error(t, tool) / ninetieth_error(t, "specgen") for t in loaded
            )
            print(
                f"| Under load, {tool}'s error over ours, as a geometric mean | 10 | {gain:.1f} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, help="a JSON file for every trial")
    parser.add_argument("--trials", type=int, default=22, help="for each workload and condition")
    parser.add_argument("--slowdown-trials", type=int, default=150, help="for each condition")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--alone", action="store_true", help="without the other tools")
    flags = parser.parse_args()
    peers = {} if flags.alone else peers_for(flags.device)
    conditions = {"quiet": contextlib.nullcontext, "load": bursty_load}
    scripts = {
        name: (script_for(top, own, own), budget, 1.0)
        for name, (top, own, budget) in WORKLOADS.items()
    }
    calls = [{"call": f"[model(x) for _ in range({count})]"} for count in (4, 5)]
    scripts["small MLP, 4 calls against 5"] = script_for(MLP, *calls), 0.2, 0.8
    tools, runs, slowdowns = ["specgen", *peers], {}, {}
    print(
        f"| 90th percentile of the error | Seconds | {' | '.join(tools)} |\n|---|---|{'---|' * len(tools)}"
    )
    for name, (script, budget, truth) in scripts.items():
        for condition, enter in conditions.items():
            with enter():
                trials = runs[f"{name}, {condition}"] = list(
                    trials_of(script, budget, flags.trials, flags.device, peers, truth)
                )
            wall = statistics.median(trial["metrics"]["wall"] for trial in trials)
            cells = " | ".join(f"{ninetieth_error(trials, tool):.2%}" for tool in tools)
            print(f"| {name}, {condition} | {wall:.2f} | {cells} |", flush=True)
    slowed = script_for(
        MLP | {"code": STRETCHED},
        *({"call": f"stretched(model, x, {f})"} for f in (1.02, 1.02 * 1.01)),
    )
    for condition, enter in conditions.items():
        with enter():
            slowdowns[condition] = list(
                trials_of(slowed, 0.5, flags.slowdown_trials, flags.device, {}, 1 / 1.01)
            )
    slowdowns["pooled"] = slowdowns["quiet"] + slowdowns["load"]
    if flags.out:
        flags.out.write_text(json.dumps({"ratios": runs, "slowdowns": slowdowns["pooled"]}))
    print_rates(runs, slowdowns)
    print(f"\n{len(REFUSED)} more trials found the machine too busy for a speed-up.")


if __name__ == "__main__":
    main()

"""What the harness adds: beside a neighbour, to a run, and over a long sweep.

Usage: overheads.py [OUT.json]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from driving import lineup_of, load_script, measure_process, results_of
from support import build_script

TINY = "inputs: {x: [4]}\ncall: x.neg()\nchecks: {timing: }"
MLP = {
    "inputs": {"x": [64, 256]},
    "model": [{"repeat": 4, "layers": ["nn.Linear(256, 256)", "nn.ReLU()"]}],
}
NEIGHBOURS = {
    "a 10 µs sum beside an 80 MB one": (
        {"inputs": {"x": [50_000], "big": [20_000_000]}, "threads": 1},
        {"call": "x.sum()"},
        {"call": "big.sum()"},
    ),
    "eager beside ONNX Runtime": (MLP | {"threads": 2}, {}, {"backend": "onnxruntime"}),
    "a 1-thread MLP beside 2 spinning threads": (MLP, {"threads": 1}, {"threads": 2}),
}


def script_of(text):
    return build_script(tempfile.mkdtemp(), text)


def first_time(lineup):
    return results_of(lineup, "timing")[0].metrics


def beside_neighbours():
    for name, (top, small, neighbour) in NEIGHBOURS.items():
        spec = top | {
            "variants": {"small": small, "neighbour": neighbour},
            "checks": {"timing": None},
        }
        script, ratios, flagged = load_script(script_of(json.dumps(spec))), [], 0
        paired, alone = lineup_of(script), lineup_of(script, "--budget", 0.3)
        alone.names = ["small"]
        for _ in range(7):
            found = first_time(paired)
            ratios.append(found["seconds"] / first_time(alone)["seconds"])
            flagged += found["disturbed"]
        shown = f"{statistics.median(ratios):.2f} (worst {max(ratios):.2f}; {flagged} of 7 flagged)"
        yield f"The time of {name}, over its time alone", "1.10, or flagged", shown


def start_up():
    script, extra = script_of(TINY), []
    for _ in range(9):
        extra.append(
            measure_process(script, "--budget", "0.01")[0]
            - 0.01
            - measure_process("-c", "import torch")[0]
        )
    yield "A run's wall time beyond `import torch` and its budget", "0.3 s", f"{statistics.median(extra):+.2f} s"


def long_sweeps():
    spec = "params: {n: 0}\ninputs: {x: [256, 256]}\nvariants: {a: {call: x + n}, b: {call: n + x}}\nchecks: {equivalence: {trials: 1}, timing: {repeats: 2, budget: 0.001}}"
    script = script_of(spec)
    runs = [
        measure_process(
            script, "--json", script.with_suffix(".json"), "--n", *map(str, range(count))
        )
        for count in (1, 100, 1000)
    ]
    (base, _), (short, small), (long, large) = runs
    yield "Peak memory at 1,000 cases, over 100", "flat", f"{large / small:.3f}"
    yield "Time for each case at 1,000, over 100, with `--json`", "flat", f"{(long - base) / 999 / ((short - base) / 99):.2f}"


def main(args):
    rows = []
    print("| Measure | Target | Measured |\n|---|---|---|")
    for benchmark in (beside_neighbours, start_up, long_sweeps):
        for row in benchmark():
            print(f"| {' | '.join(row)} |", flush=True)
            rows.append(row)
    for path in args:
        Path(path).write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main(sys.argv[1:])

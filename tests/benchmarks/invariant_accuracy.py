"""The planted faults of `invariants`, and their correct twins over five seeds, in two dtypes."""

import argparse
import collections
import contextlib
import io
import json
import tempfile

from broken_properties import FAULTS, HELD_OUT

from support import build_script, run_script


def results_of(spec, seeds):
    spec = spec | {
        "seed": "number",
        "sweep": [
            {"w": [True], "number": [0], "dtype": ["float32", "bfloat16"]},
            {"w": [False], "number": list(range(seeds)), "dtype": ["float32", "bfloat16"]},
        ],
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        return run_script(build_script(folder, json.dumps(spec)), folder=folder).results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=["tuning", "held out"])
    flags, counts = parser.parse_args(), collections.defaultdict(collections.Counter)
    for name, (_, spec) in FAULTS.items():
        half = "held out" if name in HELD_OUT else "tuning"
        for result in results_of(spec, flags.seeds) if flags.only in (None, half) else ():
            is_wrong, dtype = result["case"]["w"], result["case"]["dtype"]
            counts[f"{half}, {'faults' if is_wrong else 'twins'}, {dtype}"][result["status"]] += 1
            if result["status"] != ("fail" if is_wrong else "pass"):
                print(
                    f"{name}, {result['case']}: {result['status']}: {result['reason']}", flush=True
                )
    statuses = "pass", "inconclusive", "error", "fail"
    print("| |", " | ".join(statuses), "|\n|---|---|---|---|---|")
    for row, found in sorted(counts.items()):
        print(f"| {row} |", " | ".join(str(found[status]) for status in statuses), "|")


if __name__ == "__main__":
    main()

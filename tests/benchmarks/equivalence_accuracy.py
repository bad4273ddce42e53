"""Verdicts on the corpus, beside assert_close and Dynamo's same().

Usage: equivalence_accuracy.py [OUT.json] [--tuning]
"""

import collections
import contextlib
import dataclasses
import gc
import io
import itertools
import json
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from apart import each_apart
from torch._dynamo.utils import same

import hard_corpus
from corpus import BUGS, CHANCY, CORRECT, SIZED_BUGS, TUNING, Pair, verdict_of
from driving import lineup_of, load_script, results_of
from support import build_script

SEEDS = range(5)
PAIRS = CORRECT + BUGS + hard_corpus.CORRECT + hard_corpus.BUGS
HARD = {pair.family for pair in hard_corpus.CORRECT + hard_corpus.BUGS}
SIZES = [step * 10.0**power for power in range(-8, 0) for step in (1, 3)] + [1.0]


def peers_agree(script, lineup, pair):
    """Both get what a careful user would compare: outputs, gradients, and final weights."""
    with_backward = pair.top.get("gradients", False)
    wide = dataclasses.replace(lineup.case.settings("a"), dtype=None, autocast=None, widen=True)
    found = {"assert_close": True, "same": True}
    for backward in {False, with_backward}:
        sides = [lineup.prepared("a"), lineup.prepared("b"), lineup.prepare("a", wide)]
        for side in sides:
            side.steps = 3
        seen = [script.observe(side, lineup.case.draw(), backward).values for side in sides[:2]]
        try:
            seen.append(script.observe(sides[2], lineup.case.draw(), backward).values)
        except RuntimeError:  # A baseline with casts of its own may not run in float64.
            seen.append(collections.defaultdict(dict))
        for part in seen[0].keys() - {"inputs"}:
            for path, expected in seen[0][part].items():
                actual, exact = (values[part].get(path) for values in seen[1:])
                if not torch.is_tensor(expected) or " of " in path:
                    continue
                if actual is None:
                    return dict.fromkeys(found, False)
                try:
                    torch.testing.assert_close(actual, expected.to(actual.dtype))
                except (AssertionError, RuntimeError):
                    found["assert_close"] = False
                try:
                    found["same"] &= bool(same(expected.to(actual.dtype), actual, fp64_ref=exact))
                except (AssertionError, RuntimeError):
                    found["same"] = False
    return found


def judge(pair, seeds, with_peers):
    rows = []
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        script = load_script(build_script(folder, pair.spec()))
        for seed in seeds:
            lineup = lineup_of(script, "--seed", seed)
            results = results_of(lineup, "equivalence")
            row = {"family": pair.family, "pair": str(pair), "is_bug": pair.is_bug, "seed": seed}
            row |= {
                "specgen": str(verdict_of(r.status for r in results)),
                "reasons": [r.reason for r in results],
            }
            if with_peers:
                row |= {
                    k: "pass" if v else "fail" for k, v in peers_agree(script, lineup, pair).items()
                }
            torch.compiler.reset()
            rows.append(row)
    return rows


def smallest_caught(baseline, variant, top, dtype):
    """Of the sizes from which on every seed fails; None if even the largest passes."""
    pair = Pair(
        "sized",
        baseline,
        variant % "size",
        {},
        top | {"dtype": dtype, "params": {"size": 1.0}},
        True,
    )
    with tempfile.TemporaryDirectory() as folder:
        script, smallest = load_script(build_script(folder, pair.spec())), None
        for size in reversed(SIZES):
            lineups = (lineup_of(script, "--seed", seed, "--size", size) for seed in SEEDS)
            if any(
                verdict_of(r.status for r in results_of(lineup, "equivalence")) != "fail"
                for lineup in lineups
            ):
                break
            smallest = size
    return smallest


def group_of(family):
    return "tuning" if family in TUNING else "hard" if family in HARD else "other"


def print_rates(rows):
    print(
        "| Families | Runs | specgen | `assert_close` | `same` with float64 |\n|---|---|---|---|---|"
    )
    for half in ("tuning", "other", "hard"):
        for is_bug, label, wrong in (
            (False, "correct pairs that fail", "fail"),
            (True, "bugs that pass", "pass"),
        ):
            chosen = [r for r in rows if (group_of(r["family"]), r["is_bug"]) == (half, is_bug)]
            counts = [
                collections.Counter(r[tool] for r in chosen)
                for tool in ("specgen", "assert_close", "same")
            ]
            cells = [
                f"{c[wrong]}"
                + (f" ({c['inconclusive']} inconclusive)" if c["inconclusive"] else "")
                for c in counts
            ]
            print(f"| {half}: {label} | {len(chosen)} | {' | '.join(cells)} |")


def main(args):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    gc.freeze()  # A check collects garbage, and would walk all of torch each time.
    pairs = [pair for pair in PAIRS if pair.family in TUNING or "--tuning" not in args]
    rows = sum(each_apart(judge, [(pair, SEEDS, True) for pair in pairs]), [])
    bugs = sum(pair.is_bug for pair in pairs)
    print(f"{len(pairs) - bugs} correct pairs and {bugs} bugs, {len(SEEDS)} seeds each.\n")
    print_rates(rows)
    chancy = [(pair, range(100), False) for pair in pairs if pair.family in CHANCY]
    many = sum(each_apart(judge, chancy), [])
    for row in rows + many:
        if row["specgen"] != ("fail" if row["is_bug"] else "pass"):
            print(
                row["specgen"],
                row["seed"],
                row["pair"],
                *filter(None, row["reasons"]),
                file=sys.stderr,
            )
    print("\n| Over 100 seeds | Runs | pass | inconclusive | fail |\n|---|---|---|---|---|")
    for name, is_bug in itertools.product(sorted(CHANCY), (False, True)):
        found = [r["specgen"] for r in many if (r["family"], r["is_bug"]) == (name, is_bug)]
        counts = " | ".join(str(found.count(k)) for k in ("pass", "inconclusive", "fail"))
        print(f"| {name}: {'bugs' if is_bug else 'correct pairs'} | {len(found)} | {counts} |")
    dtypes, sizes = ("float64", "float32", "float16", "bfloat16"), {}
    print(f"\n| Smallest bug caught on all seeds | {' | '.join(dtypes)} |\n|---|---|---|---|---|")
    for name, bug in SIZED_BUGS.items() if "--tuning" not in args else ():
        found = each_apart(smallest_caught, [(*bug, dtype) for dtype in dtypes])
        sizes[name] = dict(zip(dtypes, found, strict=True))
        print(
            f"| {name} | {' | '.join(f'{size:.0e}' if size else 'none' for size in sizes[name].values())} |".replace(
                "e-0", "e-"
            ).replace(
                "1e+00", "1"
            )
        )
    for path in (arg for arg in args if arg.endswith(".json")):
        Path(path).write_text(json.dumps({"pairs": rows, "sizes": sizes}, indent=1))


if __name__ == "__main__":
    main(sys.argv[1:])

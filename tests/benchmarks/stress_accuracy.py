"""How many input-dependent bugs `stress` finds, and how many correct pairs it fails, beside other rules."""

import argparse
import collections
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from apart import each_apart

from driving import lineup_of, load_script, results_of
from mutants import Oracle, mutants_of
from stress_families import FAMILIES, HELD_OUT
from support import build_script

RULES = {"KernelBench's rule": [1], "that rule, also scaled by 3, 0.01 and -1": [1, 3, 0.01, -1]}


def script_of(family, variants, dtype):
    return load_script(build_script(tempfile.mkdtemp(), json.dumps(family.spec(variants, dtype))))


def allclose_rejects(lineup, name, scales, family):
    """Five normal draws for each scale, and `allclose` at 1e-2 on the output."""
    for trial, scale in enumerate(scale for scale in scales for _ in range(5)):
        draw, outputs = lineup.case.draw(trial + 1), []
        free = [key for key, given in family.inputs.items() if isinstance(given, list)]
        draw.inputs |= {key: draw.inputs[key] * scale for key in free}
        for side in map(lineup.prepared, (lineup.baseline, name)):
            side.start(draw)
            try:
                with side.entered():
                    outputs.append(side.forward().clone())
            except Exception:
                return True
        if outputs[0].shape != outputs[1].shape or not torch.allclose(*outputs, 1e-2, 1e-2):
            return True
    return False


def judge(script, family, name, seed):
    lineup = lineup_of(script, "--variant", name, "--seed", seed)
    found = {"equivalence": any(r.status.is_failure for r in results_of(lineup, "equivalence"))}
    began, results = time.perf_counter(), []
    for result in lineup.results(lineup.scenario.checks[1]):
        results.append(result)
        if result.status.is_failure:
            break
    found |= {"stress": results[-1].status.is_failure, "seconds": time.perf_counter() - began}
    found["told"] = [f"{r.part}: {r.status}: {r.reason}" for r in results if r.status != "pass"]
    lineup = lineup_of(script, "--variant", name, "--seed", seed)
    return found | {rule: allclose_rejects(lineup, name, s, family) for rule, s in RULES.items()}


def try_family(index, dtype, seeds):
    family, rows = FAMILIES[index], []
    oracle = Oracle(family, script_of(family, {}, dtype), getattr(torch, dtype))
    mutated = {k: v for k, v in mutants_of(family.kernel).items() if oracle.depends_on_input(v)}
    groups = {"correct": family.correct(), "written bug": family.wrong()}
    groups["mutant"] = {label: family.variant(code) for label, code in mutated.items()}
    script = script_of(family, {k: v for own in groups.values() for k, v in own.items()}, dtype)
    split = "held out" if family in HELD_OUT else "tuning"
    for kind, variants in groups.items():
        for name in variants:
            for seed in range(seeds if kind == "correct" else 1):
                row = {"split": split, "family": family.name, "dtype": dtype, "kind": kind}
                rows.append(row | {"name": name, "seed": seed} | judge(script, family, name, seed))
    return rows


def print_tables(rows):
    tools, groups = ["stress", "equivalence", *RULES], collections.defaultdict(list)
    for row in rows:
        groups[row["split"], row["kind"], row["dtype"]].append(row)
    print(f"| Rejected | Runs | {' | '.join(tools)} |\n|---|---|{'---|' * len(tools)}")
    for key, own in sorted(groups.items()):
        cells = " | ".join(str(sum(row[tool] for row in own)) for tool in tools)
        print(f"| {', '.join(key)} | {len(own)} | {cells} |")
    correct = [row for row in rows if row["kind"] == "correct"]
    seconds = statistics.median(row["seconds"] for row in correct)
    doubts = sum(bool(row["told"]) and not row["stress"] for row in correct)
    print(f"\nA correct pair takes {seconds:.1f} s; {doubts} runs had an inconclusive part.\n")
    for row in rows:
        if row["stress"] == (row["kind"] == "correct"):
            print(
                *(row[key] for key in ("split", "family", "dtype", "name", "seed", "told")),
                sep="; ",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, help="a JSON file for every run")
    parser.add_argument("--split", choices=["tuning", "held-out"], help="only these families")
    parser.add_argument("--seeds", type=int, default=5, help="for each correct pair")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    flags, rows = parser.parse_args(), []
    jobs = [
        (index, dtype, flags.seeds)
        for index, family in enumerate(FAMILIES)
        if flags.split in (None, "held-out" if family in HELD_OUT else "tuning")
        for dtype in ("float32", "bfloat16")
    ]
    for found in each_apart(try_family, jobs, flags.processes):
        rows += found
        if flags.out:
            flags.out.write_text(json.dumps(rows))
    print_tables(rows)


if __name__ == "__main__":
    main()

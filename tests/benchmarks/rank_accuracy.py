"""The planted faults of ranks and their twins, and the parallel example over five seeds."""

import argparse
import collections
import contextlib
import io
import tempfile

from rank_faults import BASES, FAULTS, HELD_OUT, TUNING, mixed_spec, outcome_of, spec_of

from support import ROOT, build_script, run_script


def quietly(*args, spec=None):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        script = build_script(folder, spec) if spec else ROOT / "generated/ranks/parallel.py"
        return run_script(script, *args, folder=folder)


def show_faults(title, names):
    counts = collections.Counter()
    for base in BASES:
        own = [name for name in names if FAULTS[name].base == base]
        done = quietly(spec=spec_of(own)) if own else None
        for name in own:
            found = outcome_of(done, name)._asdict()
            causes, true = found.pop("causes"), set(FAULTS[name].causes)
            found |= {"true_cause": bool(causes & true), "false_cause": bool(causes - true)}
            counts.update({key: int(value) for key, value in found.items()})
            print(f"{name}: {', '.join(key for key in found if found[key])}", flush=True)
            for result in (r for r in done.results if r["variant"] == name):
                for line in filter(None, [result["reason"], *result["metrics"].get("told", ())]):
                    print(f"  {result['part']}: {line}")
    print(f"{title}, of {len(names)}: {dict(counts)}", flush=True)


def show_statuses(title, done):
    found = collections.defaultdict(set)
    for result in done.results:
        if result["check"] == "equivalence":
            found[result["variant"]].add(result["status"])
    print(f"{title}:", {name: "+".join(sorted(own)) for name, own in found.items()}, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=["tuning", "held out", "bfloat16", "example"])
    flags = parser.parse_args()
    for title, names in {"tuning": TUNING, "held out": HELD_OUT}.items():
        if flags.only in (None, title):
            show_faults(title, names)
    if flags.only in (None, "bfloat16"):
        show_statuses("bfloat16", quietly(spec=mixed_spec()))
    for seed in range(flags.seeds) if flags.only in (None, "example") else ():
        done = quietly("--seed", seed, "--check", "equivalence")
        show_statuses(f"the example in both precisions, seed {seed}", done)


if __name__ == "__main__":
    main()

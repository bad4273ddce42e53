"""Every causal language model of `transformers` through one spec, beside a check in plain torch."""

import argparse
import collections
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from plain_properties import SPEC, errors_of
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES


def statuses_by_specgen(kinds, folder):
    """By model and property. The script is run by itself, as many models cannot be built."""
    subprocess.run([sys.executable, "-m", "specgen", "build", SPEC, "-o", folder], check=True)
    script, cores = Path(folder, f"{SPEC.stem}.py"), min(len(kinds), os.cpu_count())

    def run_share(number):
        saved = Path(folder, f"results{number}.json")
        command = [sys.executable, script, "--kind", *list(kinds)[number::cores], "--json", saved]
        subprocess.run(command, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        return json.loads(saved.read_text())["results"]

    with ThreadPoolExecutor(cores) as pool:
        results = [r for share in pool.map(run_share, range(cores)) for r in share]
    return {(r["case"]["kind"], r["part"]): r for r in results}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument(
        "--out", default="build/bench/language_models", help="for the script and results"
    )
    flags, counts = parser.parse_args(), collections.defaultdict(collections.Counter)
    torch.set_num_threads(1)
    plain = {kind: errors for kind in flags.kinds if (errors := errors_of(kind))}
    found = statuses_by_specgen(plain, flags.out)
    for (kind, part), result in found.items():
        error, is_broken = plain[kind][part], result["status"] in ("fail", "xfail")
        theirs = "raises" if error is None else "broken" if error > 1e-3 else "holds"
        ours = "broken" if is_broken else "holds" if result["status"] == "pass" else "raises"
        counts[part][f"{ours}" if ours == theirs else f"{ours} for {theirs}"] += 1
        if ours != theirs:
            print(
                f"{kind} {part}: {result['status']}, and {error} in plain torch: {result['reason']!r:.260}"
            )
    print(f"{len(plain)} models")
    for part, own in counts.items():
        print(f"| {part} |", ", ".join(f"{count} {told}" for told, count in own.most_common()), "|")


if __name__ == "__main__":
    main()

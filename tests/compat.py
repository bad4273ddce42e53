"""Runs every committed script in the given interpreters, and prints what ran where.

Usage: compat.py PYTHON...
"""

import collections
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

GENERATED = Path(__file__).parents[1] / "generated"
SMALLER = {"reid": "--batch 8 --height 64 --width 32"}
ABSENT = re.compile("not installed|need Triton")
# The variants that must fail, for the bugs of torch that docs/ranks.md names.
BROKEN = {("torch 2.8.0", "parallel"): ["fsdp", "fsdp_and_tensor", "pipeline"]}


def run(python, name, script):
    """Whether it held, and a cell for the table."""
    with tempfile.TemporaryDirectory() as folder:
        args = [
            "--device",
            "cpu",
            "--budget",
            "0.1",
            "--json",
            "r.json",
            *SMALLER.get(script.stem, "").split(),
        ]
        done = subprocess.run([python, script, *args], cwd=folder, capture_output=True, text=True)
        saved = Path(folder, "r.json")
        results = json.loads(saved.read_text())["results"] if saved.exists() else []
    counts = collections.Counter(result["status"] for result in results)
    ran = {result["variant"] for result in results if result["status"] != "skipped"}
    absent = sorted({r["variant"] for r in results if ABSENT.search(r["reason"] or "")} - ran)
    failing = sorted({r["variant"] for r in results if r["status"] == "fail"})
    # Without a package, a script may have nothing left to prove.
    codes = (1,) if failing else (0, 3) if absent else (0,)
    held = done.returncode in codes and failing == BROKEN.get((name, script.stem), [])
    held &= not (counts["inconclusive"] or counts["error"])
    if not held:
        print(done.stdout, done.stderr[-2000:], file=sys.stderr)
    cell = f"{counts['pass']} pass" + (f"; without {', '.join(absent)}" if absent else "")
    cell += f"; {', '.join(failing)} fail" if failing else ""
    return held, cell if held else f"**failed** ({cell})"


def main(pythons):
    ask = "import torch; print('torch', torch.__version__.partition('+')[0])"
    names = [subprocess.check_output([python, "-c", ask], text=True).strip() for python in pythons]
    print(f"| Script | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    failed = False
    for script in sorted(GENERATED.rglob("[!_]*.py")):
        runs = (run(python, name, script) for python, name in zip(pythons, names, strict=True))
        held, cells = zip(*runs, strict=True)
        failed |= not all(held)
        print(
            f"| `{script.relative_to(GENERATED).with_suffix('')}` | {' | '.join(cells)} |",
            flush=True,
        )
    return failed


if __name__ == "__main__":
    sys.exit(main([Path(python).absolute() for python in sys.argv[1:]]))

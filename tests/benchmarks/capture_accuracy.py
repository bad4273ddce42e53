"""Whether the specs that are captured from real models cover their time, pass, and add up."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from real_models import MODELS

UNITS = {"s": 1, "ms": 1e-3}

for name, text in MODELS.items():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.yaml").write_text(text + "checks: {equivalence: }\n")

        def specgen(*words, folder=folder):
            command = [sys.executable, "-m", "specgen", *words]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

        printed = specgen("capture", "model.yaml", "-o", "specs")
        amount, unit = re.search(r"takes ([\d.]+) (\w+)", printed).groups()
        covered = float(re.search(r"([\d.]+)%  in all", printed)[1]) / 100
        specgen("run", "specs", "--json", "results.json")
        results = json.loads(Path(folder, "results.json").read_text())["results"]
    timed = [r for r in results if r["check"] == "timing" and r["status"] == "pass"]
    total = sum(r["case"]["calls"] * r["metrics"]["seconds"] for r in timed)
    shares = sorted(r["metrics"]["roofline_share"] for r in timed)
    print(
        f"{name}: covers {covered:.1%};",
        f"{sum(r['status'] == 'pass' for r in results)} of {len(results)} results pass;",
        f"their times are {total / (covered * float(amount) * UNITS[unit]):.2f} of their share;",
        f"roofline shares {shares[0]:.0%} to {shares[-1]:.0%}",
        flush=True,
    )
    for r in results:
        if r["status"] != "pass" or r["metrics"].get("roofline_share", 0) > 1.1:
            print(" ", r["spec"], r["case"], r["status"], r["summary"], r["reason"])

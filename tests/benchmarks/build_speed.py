"""Wall time and memory of a build, and of running generated/unary.py."""

import statistics
import tempfile
from pathlib import Path

from driving import measure_process
from support import ROOT

SWEEP = "sweep: {{a: {0}, b: {0}}}\ninputs: {{x: [a, b]}}\ncall: x.sum()\nchecks: {{timing: }}\n"


def main():
    with tempfile.TemporaryDirectory() as folder:
        specs = {"unary": ROOT / "specs/unary.yaml"}
        for name, side in (("one", 1), ("many", 100)):
            specs[name] = Path(folder, f"{name}.yaml")
            specs[name].write_text(SWEEP.format(list(range(1, side + 1))))
        runs = [
            {
                name: measure_process("-m", "specgen", "build", spec, "-o", folder)
                for name, spec in specs.items()
            }
            for _ in range(7)
        ]
    seconds = statistics.median(run["unary"][0] for run in runs)
    megabytes = max(run["unary"][1] for run in runs)
    ratio = statistics.median(run["many"][0] / run["one"][0] for run in runs)
    script = statistics.median(measure_process(ROOT / "generated/unary.py")[0] for _ in range(3))
    print("| Measure | Target | Measured |\n|---|---|---|")
    print(f"| Building `specs/unary.yaml` | 1 s, 100 MB | {seconds:.2f} s, {megabytes:.0f} MB |")
    print(f"| Building a 100 × 100 sweep, over one case | 2 times | {ratio:.2f} times |")
    print(f"| Running `generated/unary.py` | 15 s | {script:.1f} s |")


if __name__ == "__main__":
    main()

"""Peak memory and time of equivalence on large values, each in a process of its own."""

import json
import tempfile

from driving import measure_process
from support import build_script

PAIRS = {
    "equal": ("x * 2", "x + x", 0),
    "within rounding": ("x * 3", "x * 1.7 + x * 1.3", 0),
    "passed by the referee": ("(x + 1000) - 1000", "(x + 999) - 999", 0),
    "wrong": ("x * 3", "x * 3.01", 1),
}
WORDS = """
class Tokenizer:
    def __init__(self):
        self.ids = {str(n): n for n in range(50_000)}
        self.merges = [(str(n), str(n + 1)) for n in range(50_000)]
"""


def measure(spec, code=0):
    with tempfile.TemporaryDirectory() as folder:
        checks = {"checks": {"equivalence": None}}
        return measure_process(build_script(folder, json.dumps(checks | spec)), code=code)


def pair(baseline, variant, elements):
    return {
        "inputs": {"x": [elements]},
        "variants": {"a": {"call": baseline}, "b": {"call": variant}},
    }


def main():
    bare_seconds, bare = measure(pair("x", "x + 0", 1))
    print(
        "| One output, and an input as large | MB | Seconds | Peak, in tensors |\n|---|---|---|---|"
    )
    for name, (baseline, variant, code) in PAIRS.items():
        for size in (20, 200):
            seconds, peak = measure(pair(baseline, variant, size * 250_000), code)
            print(
                f"| {name} | {size} | {seconds - bare_seconds:.1f} | {(peak - bare) / size:.1f} |"
            )
    layers = {"model": [{"repeat": 12, "layers": ["nn.Linear(2048, 2048)"]}]}
    peak = measure(pair("model(x)", "model(x + 0)", 2048) | layers)[1]
    print(f"\nTwo variants of a 201 MB model hold {(peak - bare) / 201:.1f} copies of its weights.")
    timed = pair("x * 2", "x + x", 64) | {
        "code": WORDS,
        "checks": {"equivalence": None, "timing": None},
    }
    seconds = [measure(timed | more)[0] for more in ({}, {"let": {"words": "Tokenizer()"}})]
    print(f"With a tokenizer in `let`, a run takes {seconds[1] / seconds[0]:.2f} times as long.")


if __name__ == "__main__":
    main()

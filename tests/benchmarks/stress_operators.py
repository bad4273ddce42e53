"""`stress` on torch's own operators: eager against `compile` and ONNX Runtime."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from support import COMMAND, read_results, write_spec

POINTWISE = """F.gelu(x) F.silu(x) F.mish(x) F.softplus(x) F.elu(x) F.selu(x) F.hardswish(x) F.logsigmoid(x)
F.softsign(x) F.leaky_relu(x) x.tanh() x.sigmoid() x.erf() x.expm1() x.abs().log1p() x.sinh() x.asinh() x.atan()
x.sin() x.round() x.sign() x.frac() x.abs().rsqrt() x.softmax(1) x.log_softmax(1) x.logsumexp(1) x.sum(1)
x.mean(1) x.var(1,False) x.std(1,False) x.amax(1) x.argmax(1) x.cumsum(1) x.norm(dim=1) x.sort(1).values
F.normalize(x) F.layer_norm(x,x.shape[1:]) F.rms_norm(x,x.shape[1:]) F.max_pool1d(x,3,2,1) F.avg_pool1d(x,3,2,1)"""
BINARY = """x@y.t() x.remainder(y) x.fmod(y) x.atan2(y) x.logaddexp(y) x.hypot(y) x.maximum(y)
F.cosine_similarity(x,y) F.mse_loss(x,y) F.scaled_dot_product_attention(x[None,None],y[None,None],y[None,None])"""


def spec_of(call, names, budget):
    return {
        "params": {"rows": 8, "n": 64},
        "threads": 1,
        "inputs": dict.fromkeys(names, ["rows", "n"]),
        "call": call,
        "backends": ["eager", "compile", "onnxruntime"],
        "checks": {"stress": {"budget": budget}},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the result file; a second run goes on with it")
    parser.add_argument("--budget", type=float, default=60, help="for each operator and backend")
    flags, folder = parser.parse_args(), Path(tempfile.mkdtemp())
    calls = [(call, "x") for call in POINTWISE.split()] + [(call, "xy") for call in BINARY.split()]
    for index, (call, names) in enumerate(calls):
        write_spec(
            folder / "specs", json.dumps(spec_of(call, names, flags.budget)), f"{index:02}.yaml"
        )
    words = ["specs", "--json", flags.out.absolute(), "--resume"]
    subprocess.run([*COMMAND, *words], cwd=folder, capture_output=True)
    results = read_results(flags.out)
    print(
        "| Backend | Operators | Trials | With a finding | With an error |\n|---|---|---|---|---|"
    )
    for backend in ("compile", "onnxruntime"):
        own = [r for r in results if r["variant"] == backend]
        counts = [
            {r["spec"] for r in own if status in (None, r["status"])}
            for status in (None, "fail", "error")
        ]
        trials = sum(r["metrics"].get("trials", 0) for r in own)
        print(f"| {backend} | {len(counts[0])} | {trials} | {len(counts[1])} | {len(counts[2])} |")
    for r in results:
        if r["status"] in ("fail", "error"):
            print(f"{calls[int(r['spec'])][0]}, {r['variant']}, {r['part']}: {r['reason']:.300}")


if __name__ == "__main__":
    main()

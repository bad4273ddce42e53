"""The MiniLM example beside a plain script, the intervals' coverage, and a real model's overhead.

Usage: serving.py [intervals|minilm|overhead]
"""

import contextlib
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from load import load_of, spin
from specgen.runtime.checks.percentiles import percentile_of
from specgen.runtime.checks.scores import mean_interval

MODELS = Path(__file__).parents[2] / "specs/models"
PLAIN = """
import ctypes, gc, json, re, statistics, sys, time, torch
import torchao.quantization as ao
from transformers import AutoModel, AutoTokenizer, BertModel, BertTokenizer
def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
def trim():
    gc.collect(), ctypes.CDLL(None).malloc_trim(0)
def load(kind):
    model = AutoModel.from_pretrained(name)._apply(torch.clone)  # Not mapped from the file.
    if kind == "int8":
        ao.quantize_(model, ao.Int8WeightOnlyConfig())
    return model.bfloat16() if kind == "bfloat16" else model
name, kind = "sentence-transformers/all-MiniLM-L6-v2", sys.argv[1]
torch.set_grad_enabled(False)
trim()
bare, tokenizer, model = resident("VmRSS"), AutoTokenizer.from_pretrained(name), load(kind)
ids = [tokenizer(t, return_tensors="pt").input_ids for t in open(sys.argv[2]).read().splitlines()]
embed = lambda model, x: model(x).last_hidden_state.mean(1)
embed(model, ids[0]), trim(), open("/proc/self/clear_refs", "w").write("5"), embed(model, ids[0])
peak, times = resident("VmHWM") - bare, []
for x in ids * 11:
    began = time.perf_counter()
    embed(model, x)
    times.append(time.perf_counter() - began)
exact = load("float32")
cosines = [torch.cosine_similarity(*(embed(m, x).double() for m in (model, exact))).item() for x in ids]
print(json.dumps([statistics.median(times[len(ids):]), peak, statistics.fmean(cosines), min(cosines)]))
"""
GPT = """
imports: ["from transformers import AutoModelForCausalLM"]
inputs: {x: {shape: [1, 64], dtype: int64, range: [0, 50000]}}
model: AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
call: model(input_ids=x, use_cache=False).logits
variants:
  sdpa:
  by_hand: {model: 'model.set_attn_implementation("eager") or model'}
checks: {equivalence: , timing: {budget: 2}}
"""
# Two trials of each side, the shaken trial, the referee, the look after timing, and a warm-up
# and the fewest rounds of each side.
NEEDED = """
import torch
from transformers import AutoModelForCausalLM
model, x = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), torch.randint(50000, (1, 64))
with torch.no_grad():
    for _ in range(8 + 2 * 5):
        model(input_ids=x, use_cache=False)
    model.double()(input_ids=x, use_cache=False)
"""


def seconds_of(*words, folder=None):
    began = time.monotonic()
    subprocess.run([sys.executable, *map(str, words)], cwd=folder, capture_output=True, check=True)
    return time.monotonic() - began


def intervals(runs=1000):
    chance, normal = random.Random(0), statistics.NormalDist()
    # Each is given by its inverse, so that its percentiles are known.
    times = {
        "log-normal": lambda p: math.exp(normal.inv_cdf(p) / 2),
        "slow 1 time in 20": lambda p: 1 + p + (50 if p > 0.95 else 0),
        "Pareto": lambda p: (1 - p) ** -0.5,
    }
    for name, inverse in times.items():
        drawn = [sorted(inverse(chance.random()) for _ in range(400)) for _ in range(runs)]
        for share in (0.5, 0.99):
            ends = (percentile_of(one, share)[1:] for one in drawn)
            held = sum(low <= inverse(share) <= high for low, high in ends) / runs
            print(f"p{share * 100:g} of 400 {name} times: {held:.1%}")
    scores = {
        "normal": (lambda: chance.gauss(0, 1), 0),
        "exponential": (lambda: chance.expovariate(1), 1),
        "log-normal": (lambda: chance.lognormvariate(0, 1), math.exp(0.5)),
        "97% accurate": (lambda: float(chance.random() < 0.97), 0.97),
    }
    for name, (draw, truth) in scores.items():
        ends = (mean_interval([draw() for _ in range(40)])[1:] for _ in range(runs))
        print(f"the mean of 40 {name} items: {sum(a <= truth <= b for a, b in ends) / runs:.1%}")


def minilm():
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "results.json")
        took = seconds_of(
            "-m", "specgen", "run", MODELS / "minilm.yaml", "--json", saved, folder=folder
        )
        results = json.loads(saved.read_text())["results"]
    print(f"the spec took {took:.0f} s")
    for kind in ("float32", "bfloat16", "int8"):
        command = [sys.executable, "-c", PLAIN, kind, MODELS / "sentences.txt"]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        p50, resident, mean, least = json.loads(printed)
        ours = {k: v for r in results if r["variant"] == kind for k, v in r["metrics"].items()}
        cosine = ours.get("cosine", {"mean": 1, "min": 1})
        print(
            f"{kind}, over a plain script's: p50 {ours['p50'] / p50:.2f},",
            f"resident {ours['resident_bytes'] / resident:.2f};",
            f"cosines within {max(abs(cosine['mean'] - mean), abs(cosine['min'] - least)):.1g}",
            flush=True,
        )


def overhead():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gpt.yaml").write_text(GPT)
        for name, load in {"quiet": contextlib.nullcontext(), "busy": load_of(spin, 2)}.items():
            with load:
                needed = seconds_of("-c", NEEDED) + 4
                took = seconds_of("-m", "specgen", "run", "gpt.yaml", folder=folder)
            print(
                f"distilgpt2, {name}: {took:.0f} s for {needed:.0f} s of loading, calls and budget",
                flush=True,
            )


for part in sys.argv[1:] or ["intervals", "minilm", "overhead"]:
    globals()[part]()

"""Plants one mistake, or one slowdown of 10%, at a random module of a real model.

Usage: explain_accuracy.py OUT.json [mistakes|slowdowns] [COUNT] [SEED]
"""

import copy
import functools
import gc
import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers
import yaml

from real_models import MODELS
from specgen.runtime.checks.equivalence.check import Equivalence
from specgen.runtime.checks.explain.check import Explain
from specgen.runtime.checks.timing.check import Timing
from specgen.runtime.core.case import select_cases
from specgen.runtime.core.lineup import Lineup
from specgen.runtime.core.scenario import Scenario, Variant
from specgen.runtime.core.session import Session
from specgen.runtime.extras.own_model import OwnModel


def last_row_dropped(y):
    y = y.clone()
    y[..., -1, :] = 0
    return y


def one_channel_off(y):
    y = y.clone()
    y[:, y.shape[1] // 2] += y.std() / 10
    return y


MISTAKES = {
    "scaled": lambda y: y * 1.002,
    "shifted": lambda y: y + y.std() / 500,
    "rounded": lambda y: y.bfloat16().float(),
    "last row": last_row_dropped,
    "one channel": one_channel_off,
    "rolled": lambda y: y.roll(1, -1),
    "clamped": lambda y: y.clamp(max=y.max() / 2),
}


def replace_forward(model, path, after):
    """As a user's subclass would."""
    module = model.get_submodule(path)

    class Planted(type(module)):
        def forward(self, *args, **kwargs):
            return after(super().forward(*args, **kwargs))

    module.__class__ = Planted


WASTES = {
    "copies": lambda y: y.mT.contiguous(),
    "arithmetic": lambda y: y.flatten()[:16384].sin(),
    "python": lambda y: sum(range(2000)),
}


def load(name):
    spec = yaml.safe_load(MODELS[name])
    model = eval(
        spec["model"], {k: getattr(transformers, k) for k in spec["imports"][0].split()[-1:]}
    )
    given = spec["inputs"]["x"]
    x = torch.randn(given) if name == "resnet50" else torch.randint(*given["range"], given["shape"])
    return model.eval(), x, eval(f"lambda model, x: {spec['call']}")


def outputs_of(model, call, x):
    """Of each module that has none inside, in the order that they ran."""
    found = {}
    hooks = [
        m.register_forward_hook(lambda m, args, y, k=k: found.update({k: y.clone()}))
        for k, m in model.named_modules()
        if not list(m.children())
    ]
    with torch.no_grad():
        call(model, x)
    for hook in hooks:
        hook.remove()
    return found


def seconds_of(work, count=5):
    times = []
    with torch.no_grad():
        for _ in range(count):
            began = time.perf_counter()
            work()
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def lineup_for(model, x, call, plant, checks):
    variants = {
        "plain": Variant(call),
        "mine": Variant(call, model=OwnModel(lambda model: plant(model))),
    }
    scenario = Scenario("planted", variants, checks, inputs={"x": x}, model=lambda: model)
    return Lineup(select_cases(Session(scenario))[0])


def answer_of(lineup, part):
    began = time.perf_counter()
    results = [r for r in lineup.results(Explain()) if r.part == part]
    row = {"seconds": time.perf_counter() - began, "status": "none", "where": None}
    for result in results:
        row |= {"status": str(result.status), "where": result.metrics.get("where")}
        row |= {"reason": result.reason, "told": result.details[:3]}
    return row


def mistake(model, x, call, outputs, chance):
    """Drawn again until equivalence fails: a change that later layers undo is no mistake."""
    while True:
        path, kind = chance.choice(list(outputs)), chance.choice(list(MISTAKES))
        other = chance.choice(
            [k for k in outputs if k != path and "embed" not in k and ".w" not in k]
        )

        def plant(model, path=path, kind=kind, other=other):
            replace_forward(model, path, MISTAKES[kind])
            # Right, but it rounds differently, as any rewritten model does somewhere.
            model.get_submodule(other).register_forward_hook(lambda m, args, y: y * 3 / 3)
            return model

        lineup = lineup_for(model, x, call, plant, [Equivalence(trials=1), Explain()])
        results = list(lineup.results(lineup.scenario.checks[0]))
        assert not any(r.status == "error" for r in results), results
        if any(r.status == "fail" for r in results):
            break
    row = {"path": path, "kind": kind, **answer_of(lineup, "difference")}
    ours = outputs_of(plant(copy.deepcopy(model)), call, x)
    row["usual"] = next((k for k in outputs if not torch.allclose(ours[k], outputs[k])), None)
    return row


def profile_of(model, call, x):
    """Each module's time over five calls, by torch's profiler."""
    ranges, hooks = [], []

    def enter(name, *_):
        ranges.append(torch.profiler.record_function(name).__enter__())

    for name, module in model.named_modules():
        if not list(module.children()):
            hooks.append(module.register_forward_pre_hook(functools.partial(enter, name)))
            hooks.append(
                module.register_forward_hook(lambda *_: ranges.pop().__exit__(None, None, None))
            )
    with torch.no_grad(), torch.profiler.profile() as profiler:
        for _ in range(5):
            call(model, x)
    for hook in hooks:
        hook.remove()
    events = profiler.profiler.kineto_results.events()
    found = {}
    for event in filter(lambda event: event.is_user_annotation(), events):
        found[event.name()] = found.get(event.name(), 0) + event.duration_ns()
    return found


def slowdown(model, x, call, outputs, chance):
    path, kind = chance.choice(list(outputs)), chance.choice(list(WASTES))
    each = seconds_of(lambda: [WASTES[kind](outputs[path]) for _ in range(20)]) / 20
    times = max(1, round(0.1 * seconds_of(lambda: call(model, x)) / each))

    def wasteful(y):
        for _ in range(times):
            WASTES[kind](y)
        return y

    def plant(model):
        replace_forward(model, path, wasteful)
        return model

    lineup = lineup_for(model, x, call, plant, [Timing(budget=3), Explain()])
    timed = list(lineup.results(lineup.scenario.checks[0]))[-1].metrics
    row = {"path": path, "kind": kind, "speedup": timed.get("speedup")}
    row |= {"verdict": timed.get("verdict"), **answer_of(lineup, "time")}
    theirs, ours = (profile_of(m, call, x) for m in (model, plant(copy.deepcopy(model))))
    row["usual"] = max(theirs, key=lambda k: ours[k] - theirs[k])
    return row


DEEP = """
import torch
from torch import nn
from specgen.runtime.checks.footprint import resident_now
from explain_accuracy import Equivalence, Explain, answer_of, lineup_for, replace_forward
model = nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)) for _ in range(%d)])
plant = lambda model: replace_forward(model, "3.0", lambda y: y.clamp(max=1)) or model
lineup = lineup_for(model, torch.randn(%d, 64), lambda model, x: model(x), plant, [Equivalence()])
list(lineup.results(lineup.scenario.checks[0]))
print(answer_of(lineup, "difference")["where"], resident_now("VmHWM") >> 20)
"""


def memory_by_depth():
    for depth, rows in ((8, 16384), (64, 16384), (12, 32), (480, 32)):
        command, here = [sys.executable, "-c", DEEP % (depth, rows)], Path(__file__).parent
        where, peak = subprocess.check_output(command, cwd=here, text=True).split()
        print(
            f"{depth} blocks, with {depth * rows / 2048:.3g} MiB of activations: {where}, peak {peak} MiB"
        )


def main(out, only=None, count=20, seed=0):
    rows, os.environ["KINETO_LOG_LEVEL"] = [], "6"
    for kind, trial in {"mistakes": mistake, "slowdowns": slowdown}.items():
        for name in MODELS if only in (None, kind) else ():
            model, x, call = load(name)
            outputs, chance, own = outputs_of(model, call, x), random.Random(f"{name}{seed}"), []
            for _ in range(int(count)):
                forward = seconds_of(lambda model=model, x=x, call=call: call(model, x), 3)
                own.append(row := trial(model, x, call, outputs, chance))
                row |= {"model": name, "passes": row["seconds"] / forward}
                gc.collect()
                Path(out).write_text(json.dumps(rows + own, indent=1))
            rows += own
            wrong = [r for r in own if r["where"] != r["path"]]
            passes = sorted(r["passes"] for r in own)
            print(
                f"{name}, {kind}: right {len(own) - len(wrong)} of {len(own)},",
                f"confirmed {sum(r['status'] == 'pass' for r in own)},",
                f"wrong and confirmed {sum(r['status'] == 'pass' for r in wrong)},",
                f"no answer {sum(r['status'] == 'none' for r in own)};",
                f"the usual method {sum(r['usual'] == r['path'] for r in own)};",
                f"{statistics.median(passes):.0f} forward passes, at most {passes[-1]:.0f}",
                flush=True,
            )
    if only != "slowdowns":
        memory_by_depth()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs of timing scripts, and of other timers. Each round is a process, and each job a fork."""

import contextlib
import functools
import io
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import torch

from driving import lineup_of, load_script
from peers import peers_for, plain_loop
from support import ROOT

RELEASE_2 = "46aa783"


def build_at(revision, specs):
    """The scripts of these specs by name, as that commit builds them, or else the working tree."""
    folder, variables = Path(tempfile.mkdtemp()), dict(os.environ)
    if revision:
        archive = subprocess.check_output(
            ["git", "archive", revision, "gen", "templates", "schema"], cwd=ROOT
        )
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        for name, place in ("gen", ""), ("templates", "templates"), ("schema", "schema"):
            (folder / name).rename(folder / "specgen" / place)
        variables["PYTHONPATH"] = str(folder)
    (work := folder / "work").mkdir()
    for number, spec in enumerate(specs.values()):
        (work / f"s{number}.yaml").write_text(json.dumps(spec))
    command = [sys.executable, "-m", "specgen", "build", ".", "-o", "."]
    subprocess.run(command, cwd=work, env=variables, check=True, stdout=subprocess.DEVNULL)
    return {name: str(work / f"s{number}.py") for number, name in enumerate(specs)}


def script(path, args, constants=None):
    """The last variant's metrics, with some of the harness's constants changed."""
    loaded = runpy.run_path(path)
    loaded["main"].__globals__.update(constants or {})
    with tempfile.NamedTemporaryFile() as out, contextlib.redirect_stdout(io.StringIO()):
        began = time.perf_counter()
        loaded["main"](loaded["scenario"](), [*map(str, args), "--json", out.name])
        wall = time.perf_counter() - began
        return json.loads(Path(out.name).read_text())["results"][-1]["metrics"] | {"wall": wall}


@contextlib.contextmanager
def calls_of(path, args):
    lineup = lineup_of(load_script(path), *args)
    sides = [lineup.prepared(name) for name in lineup.names]
    for side in sides:
        side.start(lineup.case.draw())
    torch.empty(2**25 - 2**16, dtype=torch.uint8)  # Settles the allocator, as in a long run.
    with sides[0].entered():
        yield [functools.partial(side.call, *side.args) for side in sides]


def loop(path, args):
    """A plain loop of each, in turns."""
    with calls_of(path, args) as calls:
        counts = {call: 1 + int(0.03 / plain_loop(call, 0.01)) for call in calls}
        turns = [[timeit.timeit(c, number=n) / n for c, n in counts.items()] for _ in range(6)]
    return {"speedup": statistics.median(first / second for first, second in turns)}


def peer(path, args, name, device, seconds):
    with calls_of(path, args) as calls:
        first, second = (peers_for(device)[name](call, seconds / 2) for call in calls)
    return {"speedup": first / second}


def tiny_by_timeit():
    timer = timeit.Timer("x.neg()", "x = make(4)", globals={"make": torch.randn})
    with torch.no_grad():
        return {"seconds": (timer.timeit(20_000), timer.timeit(50_000) / 50_000)[1]}


def one_round(jobs):
    """Each job is a function of this module, and its arguments."""
    words = [[function.__name__, *args] for function, *args in jobs]
    lines = subprocess.check_output([sys.executable, __file__], input=json.dumps(words), text=True)
    found = list(map(json.loads, lines.splitlines()))
    assert len(found) == len(jobs), "a job failed"
    return found


if __name__ == "__main__":
    for name, *args in json.load(sys.stdin):
        if not os.fork():
            print(json.dumps(globals()[name](*args)), flush=True)
            os._exit(0)
        os.wait()

"""The child process: runs one script, and tells its parent what it does.

It is run as a file, and needs only torch. Its order comes on standard input.
"""

import ast
import json
import linecache
import mmap
import os
import random
import signal
import struct
import sys
import threading
import time
import types
from typing import Any

# When code last began, the index of its variant or -1, and that of its environment.
ACTIVITY = struct.Struct("qqq")


def unit_key(case: Any, device: str) -> str:
    """One case on one device, as it reads after a trip through a result file."""
    stored = json.loads(json.dumps(case), parse_constant=lambda name: str(float(name)))
    return json.dumps([stored, device], sort_keys=True)


class Heartbeat:
    """All that a process in another environment reports."""

    is_present = True

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        os.set_inheritable(order["pipe"], False)
        with open(order["activity"], "r+b") as file:
            self.activity = mmap.mmap(file.fileno(), ACTIVITY.size)
        self.variants: list[str] = []

    def enter(self, variant: str | None) -> str | None:
        """In shared memory, which costs no system call and outlives a crash."""
        index = -1 if variant is None else self.variants.index(variant)
        self.activity[:] = ACTIVITY.pack(
            time.monotonic_ns(), index, self.order["place"]
        )
        return None


class Reporter(Heartbeat):
    def __init__(self, order: dict[str, Any]) -> None:
        super().__init__(order)
        self.pipe = os.fdopen(order["pipe"], "w", encoding="utf-8")
        self.unit: str | None = None
        self.checks: list[str] = []
        self.lineup: Any = None
        self.saw_error = False

    def send(self, **event: Any) -> None:
        print(json.dumps(event, default=str), file=self.pipe, flush=True)

    def describe(self, name: str, environment: Any) -> None:
        self.send(name=name, environment=environment)

    def choose(self, session: Any, environment: Any, cases: list[Any]) -> list[Any]:
        units = [unit_key(case, device) for _, case, on in cases for device in on]
        self.send(units=units)
        if units:
            self.describe(self.order["environment"], environment)
        only = self.order["only"]
        wanted = set(units if only is None else only) - set(self.order["done"])
        left = [
            (n, case, [d for d in on if unit_key(case, d) in wanted])
            for n, case, on in cases
        ]
        return [entry for entry in left if entry[2]]

    def begin(self, lineup: Any, check: str | None) -> None:
        if check is None:
            self.unit, self.checks, self.lineup = None, [], None
            self.send(finished=True)
            if self.saw_error:
                # An error can leave a device unusable, so later cases get a new process.
                sys.exit(0)
            return
        self.unit, self.lineup = unit_key(lineup.case, lineup.device), lineup
        self.checks.append(check)
        self.send(unit=self.unit, check=check)
        super().enter(None)

    def enter(self, variant: str | None) -> str | None:
        for unit, check, culprit, reason in self.order["barred"]:
            if culprit in (variant, None) and (
                unit is None or (unit == self.unit and check in self.checks)
            ):
                return str(reason)
        return super().enter(variant)

    def add(self, record: dict[str, Any]) -> None:
        self.saw_error |= record["status"] == "error"
        if gather := self.lineup.features.get("facts"):
            record = record | {"facts": gather(self.lineup, record["check"])}
        self.send(result=record)


def die_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def load_script(path: str, source: str) -> tuple[Any, Any, Any]:
    """Its main, scenario and features."""
    with open(source, encoding="utf-8") as file:
        lines = file.readlines()
    # Tracebacks and compilers must read the text that runs, not the file of that name.
    linecache.cache[path] = 0, None, lines, path
    tree: Any = ast.parse("".join(lines))
    # As a real module, which pickle, dataclasses and TorchScript all expect to find.
    module = sys.modules["specgen_script"] = types.ModuleType("specgen_script")
    module.__file__, names = path, vars(module)
    exec(compile(tree, path, "exec"), names)
    # The spec's code may have taken the usual names, so read them off the last line.
    call = tree.body[-1].body[0].value.args[0]
    return names[call.func.id], names[call.args[0].id], names[call.args[1].id]


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    is_peer = order["entry"] == "peer"
    if not is_peer:
        threading.Thread(target=die_with_parent, daemon=True).start()
    # This folder's modules are not the spec's to import.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != here]
    reporter = (Heartbeat if is_peer else Reporter)(order)
    import torch

    # What the spec's code draws as it loads must be the same in every process.
    for library in filter(
        None, (random, getattr(sys.modules.get("numpy"), "random", None))
    ):
        library.seed(0)
    torch.manual_seed(0)
    Heartbeat.enter(reporter, None)
    sys.argv = [order["script"], *order["args"]]
    run, scenario, features = load_script(order["script"], order["source"])
    reporter.variants = list(scenario["variants"])
    run = features.get(order["entry"], run)
    sys.exit(run(scenario, features | {"supervisor": reporter}, order["args"]))


if __name__ == "__main__":
    main()

"""The child process: runs one script, and tells its parent what it does.

It is run as a file, and needs only torch. Its order comes on standard input.
"""

import ast
import json
import mmap
import os
import signal
import sys
import threading
import types
from typing import Any

ACTIVITY_BYTES = 4096


def unit_key(case: Any, device: str) -> str:
    """One case on one device, as it reads after a trip through a result file."""
    stored = json.loads(json.dumps(case), parse_constant=lambda name: str(float(name)))
    return json.dumps([stored, device], sort_keys=True)


def describe_value(value: Any) -> dict[str, Any]:
    torch = sys.modules["torch"]
    if torch.is_tensor(value):
        return {
            "kind": "float" if value.is_floating_point() else "tensor",
            "dim": value.dim(),
        }
    if isinstance(value, torch.nn.Module):
        return {"kind": "module"}
    leaves = torch.utils._pytree.tree_leaves(value)
    return {
        "kind": "nested" if any(map(torch.is_tensor, leaves)) else type(value).__name__
    }


def gather_facts(lineup: Any, check: str) -> dict[str, Any]:
    """What a repro must know that only a run can tell."""
    facts: dict[str, Any] = {
        "seed": lineup.seed,
        "params": lineup.params,
        "sides": {},
        "values": {},
    }
    facts["threads"] = sys.modules["torch"].get_num_threads()
    facts["draws_random"] = lineup.draws_random
    for name in lineup.variants:
        try:
            draw = lineup.draw()
            named = draw.values | draw.inputs | {"model": draw.model}
            facts["values"] = {
                key: describe_value(value) for key, value in named.items()
            }
            settings = {
                k: v for k, v in lineup.settings(name).items() if k != "context"
            }
            side = facts["sides"][name] = {
                "settings": settings,
                "device": lineup.device_of(name),
            }
            prepared = lineup.prepared(name)
            side["model"] = describe_value(prepared.model)
            side["options"] = {
                k: v for k, v in lineup.options(check, name).items() if k != "assert"
            }
            side["upstream"] = prepared.upstream_paths
        except (Exception, SystemExit):
            continue  # The result tells of it, and the repro will raise it too.
    return facts


class Reporter:
    is_present = True

    def __init__(self, order: dict[str, Any]) -> None:
        self.order, self.ticks = order, 0
        self.pipe = os.fdopen(order["pipe"], "w", encoding="utf-8")
        os.set_inheritable(order["pipe"], False)
        with open(order["activity"], "r+b") as file:
            self.activity = mmap.mmap(file.fileno(), ACTIVITY_BYTES)
        self.variants: list[str] = []
        self.unit: str | None = None
        self.checks: list[str] = []
        self.lineup: Any = None
        self.saw_error = False

    def send(self, **event: Any) -> None:
        print(json.dumps(event, default=str), file=self.pipe, flush=True)

    def choose(self, session: Any, environment: Any, cases: list[Any]) -> list[Any]:
        self.send(
            environment=environment,
            units=[unit_key(c, d) for _, c, on in cases for d in on],
        )
        done = set(self.order["done"])
        left = [
            (n, case, [d for d in on if unit_key(case, d) not in done])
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
        self.note(None)

    def note(self, variant: str | None) -> None:
        """In shared memory, which costs no system call and outlives a crash."""
        self.ticks += 1
        index = -1 if variant is None else self.variants.index(variant)
        self.activity[:40] = b"%20d%20d" % (self.ticks, index)

    def enter(self, variant: str | None) -> str | None:
        for unit, check, culprit, reason in self.order["barred"]:
            if culprit in (variant, None) and (
                unit is None or (unit == self.unit and check in self.checks)
            ):
                return str(reason)
        self.note(variant)
        return None

    def add(self, record: dict[str, Any]) -> None:
        self.saw_error |= record["status"] == "error"
        facts = (
            {"facts": gather_facts(self.lineup, record["check"])}
            if self.order["wants_facts"]
            else {}
        )
        self.send(result=record | facts)


def die_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=die_with_parent, daemon=True).start()
    del sys.path[0]  # This folder's modules are not the spec's to import.
    reporter = Reporter(order)
    import torch  # noqa: F401

    reporter.note(None)
    sys.argv = [order["script"], *order["args"]]
    with open(order["script"], encoding="utf-8") as file:
        tree: Any = ast.parse(file.read())
    # As a real module, which pickle, dataclasses and TorchScript all expect to find.
    module = sys.modules["specgen_script"] = types.ModuleType("specgen_script")
    module.__file__, names = order["script"], vars(module)
    exec(compile(tree, order["script"], "exec"), names)
    # The spec's code may have taken the usual names, so read them off the last line.
    call = tree.body[-1].body[0].value.args[0]
    run, scenario, features = (names[node.id] for node in (call.func, *call.args[:2]))
    reporter.variants = list(scenario["variants"])
    sys.exit(run(scenario, features | {"supervisor": reporter}, order["args"]))


if __name__ == "__main__":
    main()

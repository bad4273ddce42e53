"""What it takes to hold a variant: its weights, and a process that holds nothing else."""

import contextlib
import gc
import json
import os
import re
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import torch

from ..core.errors import FAILURES, Limit
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.results import Result
from ..core.scope import Formula, evaluate
from ..values.kinds import inner_tensors, is_plain
from ..values.snapshot import Snapshot
from ..values.trees import tensors_in
from .memory import Memory, MemoryOption
from .timing.stalls import numbers_in, trim_heap

ANSWER = "specgen resident bytes: "


def held_bytes_of(tensor: torch.Tensor) -> dict[object, int]:
    if inner := inner_tensors(tensor):
        return {home: size for part in inner for home, size in held_bytes_of(part).items()}
    if is_plain(tensor) or tensor.is_quantized:
        return {tensor.untyped_storage()._cdata: tensor.untyped_storage().nbytes()}
    if tensor.is_sparse:
        return {id(tensor): tensor._indices().nbytes + tensor._values().nbytes}
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
        return {id(tensor): sum(part.nbytes for part in parts)}
    return {id(tensor): tensor.numel() * tensor.element_size()}


def weight_bytes_of(prepared: Prepared) -> int:
    """Tied weights count once. Packed ones show only in a state dict."""
    if prepared.backend.weight_bytes is not None:
        return prepared.backend.weight_bytes
    held = [
        prepared.weights.model,
        *prepared.weights.modules.values(),
        *prepared.inputs.derived.values(),
    ]
    modules = [value for value in held if isinstance(value, torch.nn.Module)]
    found = tensors_in([held[0], modules, [module.state_dict() for module in modules]]).values()
    return sum({home: size for t in found for home, size in held_bytes_of(t).items()}.values())


def resident_now(field: str = "VmRSS") -> int:
    return 1024 * numbers_in("/proc/self/status", rf"{field}:\s+(\d+)")[0]


def give_back_memory() -> None:
    """What loading and converting have freed."""
    gc.collect()
    trim_heap()


def serve_alone(lineup: Lineup, name: str, phase: str) -> int:
    """In a new process, with the modules that the first has, as those are not the variant's."""
    for module in json.loads(sys.stdin.buffer.readline()):
        with contextlib.suppress(*FAILURES):
            import_module(module)
    give_back_memory()
    bare, prepared = resident_now(), lineup.prepared(name)
    prepared.start(lineup.case.draw(), backward="backward" in phase)
    with prepared.entered():
        work = prepared.work(phase)
        # The harness's own copies go, and with a backend that has its own, torch's weights.
        lineup.case.outcomes.known.clear()
        prepared.initial, prepared.draw.model = Snapshot(None), None
        prepared.weights.aliases.clear()
        if not prepared.trains:
            prepared.draw = replace(prepared.draw, values={}, inputs={})
        if prepared.backend.is_foreign and prepared.variant.wrap == "call":
            for tensor in filter(is_plain, prepared.weights.state().values()):
                if tensor.untyped_storage().resizable():
                    tensor.untyped_storage().resize_(0)  # The exporter may still hold it.
                tensor.data = tensor.new_empty(0)
        give_back_memory()
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        for _ in range(3):
            work.call(*work.arguments())
    return max(0, resident_now("VmHWM") - bare)


def start_all(lineup: Lineup, phase: str) -> dict[str, Future[str]]:
    """Nothing is timed, so on the CPU two run at a time."""
    case, pool = lineup.case, ThreadPoolExecutor(2 if lineup.case.device == "cpu" else 1)
    names = list(dict.fromkeys(map(lineup.stand_in, lineup.names)))
    for name in names:  # Which loads the modules that each needs.
        with contextlib.suppress(*FAILURES):
            (prepared := lineup.prepared(name)).start(case.draw(), backward="backward" in phase)
            with prepared.entered():
                prepared.work(phase)
    loaded = list(sys.modules.items())
    modules = [
        k for k, module in loaded if "__main__" not in k and getattr(module, "__spec__", None)
    ]
    run_again, started = lineup.session.supervisor.run_again, {}
    for name in names:
        request = json.dumps([Memory.name, case.number, case.device, name, phase])
        started[name] = pool.submit(run_again, f"--alone={request}", json.dumps(modules))
    pool.shutdown(wait=False)
    return started


@dataclass
class Footprint(MemoryOption):
    is_on: bool | Formula

    def answer(self, lineup: Lineup, request: str) -> None:
        _, number, device, name, phase = json.loads(request)
        if (number, device) == (lineup.case.number, lineup.case.device):
            print(f"\n{ANSWER}{serve_alone(lineup, name, phase)}", flush=True)
            os._exit(0)

    def measure(self, lineup: Lineup, result: Result) -> dict[str, int]:
        case, name = lineup.case, result.variant
        if not evaluate(self.is_on, lineup.scope(name)):
            return {}
        found = {"weight_bytes": weight_bytes_of(lineup.prepared(name))}
        if sys.platform != "linux" or not lineup.side(name).is_one_process:
            return found
        started = case.outcomes.get(("alone", result.part), lambda: start_all(lineup, result.part))
        printed = started[lineup.stand_in(name)].result()
        if not (answer := re.search(rf"{ANSWER}(\d+)", printed)):
            raise Limit(f"a process with this variant alone gave no figure: {printed[-600:]}")
        return found | {"resident_bytes": int(answer[1])}

"""Counting the operations and the bytes of one call."""

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...core.lineup import Lineup
from ...core.prepared import Prepared, Work
from ...values.kinds import is_plain
from ...values.trees import tensors_in

# They read as much of their first argument as they give.
GATHERS = {"embedding", "index_select", "index", "gather", "take"}


@contextlib.contextmanager
def eager_work(lineup: Lineup, name: str, phase: str) -> Iterator[tuple[Prepared, Work]]:
    """A referee's: no counter can see into what a backend compiled."""
    prepared = lineup.prepare(name, lineup.case.settings(name))
    prepared.start(lineup.case.draw(), backward="backward" in phase)
    with prepared.entered():
        work = prepared.work(phase)
        yield prepared, Work(work.call, work.arguments())


def count_flops(lineup: Lineup, name: str, phase: str) -> int:
    from torch.utils.flop_counter import FlopCounterMode, flop_registry

    # The counter knows attention's kernels for CUDA alone.
    aten, extra = torch.ops.aten, {}
    for ending in ("", "_backward"):
        known = flop_registry[getattr(aten, f"_scaled_dot_product_flash_attention{ending}")]
        count = known.__wrapped__
        extra[getattr(aten, f"_scaled_dot_product_flash_attention_for_cpu{ending}")] = count
    with eager_work(lineup, name, phase) as (_, work):
        with FlopCounterMode(display=False, custom_mapping=extra) as counter:
            work.call(*work.args)
    return int(counter.get_total_flops())


def distinct_bytes(tensor: torch.Tensor) -> int:
    """An expanded dimension holds one element."""
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.element_size() * math.prod(size for size, stride in sizes if stride or not size)


class Traffic(TorchDispatchMode):
    """What must move at the least: once in what was there before, and once out what remains."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.made: set[int] = set()
        self.read: collections.Counter[int] = collections.Counter()
        self.written: collections.Counter[int] = collections.Counter()

    def note(self, table: collections.Counter[int], tensor: torch.Tensor, size: int) -> None:
        storage = tensor.untyped_storage()
        if storage._cdata not in self.made:
            table[storage._cdata] = min(table[storage._cdata] + size, storage.nbytes())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        given = list(filter(is_plain, tensors_in([args, kwargs]).values()))
        homes = {tensor.untyped_storage()._cdata for tensor in given}
        for index, tensor in enumerate([] if func.is_view else given):
            is_gathered = not index and func.overloadpacket.__name__ in GATHERS
            self.note(self.read, tensor, distinct_bytes(output if is_gathered else tensor))
        for tensor in filter(is_plain, tensors_in(output).values()):
            if tensor.untyped_storage()._cdata not in homes:
                self.made.add(tensor.untyped_storage()._cdata)
            elif func._schema.is_mutable:
                self.note(self.written, tensor, distinct_bytes(tensor))
        return output


def count_bytes(lineup: Lineup, name: str, phase: str) -> int:
    with eager_work(lineup, name, phase) as (prepared, work):
        with Traffic() as traffic:
            output = work.call(*work.args)
        left = tensors_in([output, [tensor.grad for tensor in prepared.trainable]]).values()
        sizes = {t.untyped_storage()._cdata: distinct_bytes(t) for t in filter(is_plain, left)}
    made = sum(size for home, size in sizes.items() if home in traffic.made)
    return int(traffic.read.total() + traffic.written.total() + made)

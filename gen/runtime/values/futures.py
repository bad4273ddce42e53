"""Work that is still going when its call returns."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch

from .trees import tensors_in, walk


def way_to_wait(value: Any) -> Callable[[], object] | None:
    if isinstance(value, (Future, threading.Thread)):
        return value.result if isinstance(value, Future) else value.join
    if isinstance(value, torch.Tensor):  # The result of a functional collective.
        return getattr(getattr(value, "_local_tensor", value), "trigger_wait", None)
    pool = sys.modules.get("multiprocessing.pool")
    kinds: Any = (
        torch._C.Future,
        getattr(torch.distributed, "Work", ()),
        getattr(pool, "ApplyResult", ()),
    )
    return value.wait if isinstance(value, kinds) else None


def foreign_wrappers(output: object) -> set[str]:
    """Tensor subclasses that run operators in their own way, and so may put work off."""
    # A device that is written in Python has such tensors, and is synchronised instead.
    kinds = {type(t) for t in tensors_in(output).values() if t.device.type in ("cpu", "cuda")}
    usual = torch.Tensor.__torch_dispatch__
    own = [kind for kind in kinds if kind.__torch_dispatch__ is not usual]
    return {kind.__name__ for kind in own if not kind.__module__.startswith("torch")}


def wait_for_futures(output: object) -> bool:
    """Whether it held any."""
    if type(output) is torch.Tensor:
        return False
    has_any = False
    for _, item, _ in walk(output, with_atoms=False):
        if wait := way_to_wait(item):
            wait()
            has_any = True
    return has_any

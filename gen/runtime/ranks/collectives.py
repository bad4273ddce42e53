"""Seeing each collective of this process, also those that DDP and FSDP make in C++."""

import functools
import itertools
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed

from ..core.errors import is_users
from ..core.sites import Site, callers
from ..values.signatures import named_arguments, tensors_among
from .ledger import Entered

COLLECTIVES = {
    "all_reduce": "allreduce_ allreduce_coalesced_",
    "all_gather": "allgather_ _allgather_base_ allgather_coalesced_"
    " allgather_into_tensor_coalesced_",
    "reduce_scatter": "reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_",
    "all_to_all": "alltoall_ alltoall_base_",
    "broadcast": "broadcast_",
    "reduce": "reduce_",
    "gather": "gather_",
    "scatter": "scatter_",
    "barrier": "barrier",
    "send": "send",
    "recv": "recv_",
}
UNEVEN_KINDS = ("all_to_all", "gather", "barrier")  # Each rank's tensors may be its own.
COLLECTIVE_LISTENERS: list[Callable[[Entered], None]] = []
UNWAITED: list[Entered] = []  # As many asynchronous calls as lack a wait.


def entered_with(kind: str, named: dict[str, Any]) -> Entered:
    group = distributed.ProcessGroup.unbox(named["process_group"])
    members, own = distributed.get_process_group_ranks(group), distributed.get_rank()
    given = [found for value in named.values() if (found := tensors_among(value))] or [[]]
    size = max(sum(t.nbytes for t in one) for one in given) * (kind != "barrier")
    shapes = dict.fromkeys(f"{list(t.shape)} {str(t.dtype)[6:]}" for t in given[0])
    words = kind if kind == "barrier" else f"{kind} of {', '.join(list(shapes)[:3]) or 'nothing'}"
    form: list[object] = [kind, named.get("root_rank")]
    if kind not in UNEVEN_KINDS:
        form += [([n for n in t.shape if n != 1], t.dtype) for t in given[0]]
    if "reduce_op" in named and named["reduce_op"]._has_method("op"):  # torch 2.8 hides it.
        form.append(operation := distributed.ReduceOp.RedOpType(named["reduce_op"].op()).name)
        words += "" if operation == "SUM" else f" by {operation}"
    words += f" with the root {members[named['root_rank']]}" if "root_rank" in named else ""
    channel = str(group.group_name)
    if kind in ("send", "recv"):
        other = members[named["dst" if kind == "send" else "src"]]
        members, form = [own, other][:: 1 if kind == "send" else -1], [size]
        words += f" {'to' if kind == 'send' else 'from'} rank {other}"
        channel = f"{channel} {members} {named['tag']}"
    site = Site("", *callers()[0])
    line = f"{site.source}: {site.line}" if site.number else ""
    words += " in the backward" if torch._C._current_autograd_node() is not None else ""
    return Entered(channel, tuple(members), kind, repr(form), words, size, line)


def is_asynchronous() -> bool:
    """Whether code outside torch has asked for that. FSDP and its like may wait unseen, in C++."""
    # With this frame among them, a cycle would keep every caller's tensors alive.
    frames = traceback.walk_stack(sys._getframe(1))
    inner = list(itertools.takewhile(lambda step: not is_users(*step), frames))
    files = [one.f_code.co_filename for one, _ in inner]
    is_wrapped = any("/torch/distributed/" in file and "c10d" not in file for file in files)
    is_asked = any(one.f_locals.get("async_op") is True for one, _ in inner if is_c10ds(one))
    return is_asked and not is_wrapped


def is_c10ds(frame: types.FrameType) -> bool:
    return frame.f_code.co_filename == distributed.distributed_c10d.__file__


def noting_wait(wait: Callable[..., object]) -> Callable[..., object]:
    def waited(*args: object, **kwargs: object) -> object:
        if not is_c10ds(sys._getframe(1)):  # Which waits for its own calls alone.
            del UNWAITED[:1]
        return wait(*args, **kwargs)

    return waited


def on_collective(kind: str, operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    if COLLECTIVE_LISTENERS:
        with torch._C.DisableTorchFunction():
            call = entered_with(kind, named_arguments(operator, args, kwargs))
        UNWAITED.extend([call] if is_asynchronous() else [])
        for listener in COLLECTIVE_LISTENERS:
            listener(call)
    return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args, **kwargs)


@functools.cache
def watch_collectives() -> object:
    """At a dispatch key that every call passes. A mode would change how DTensor and Dynamo run."""
    library = torch.library.Library("c10d", "IMPL")
    for kind, names in COLLECTIVES.items():
        for name in names.split():
            seen = functools.partial(on_collective, kind, getattr(torch.ops.c10d, name).default)
            library.impl(name, seen, "BackendSelect", with_keyset=True)
    work = vars(distributed)["Work"]
    work.wait, work.get_future = noting_wait(work.wait), noting_wait(work.get_future)
    return library

"""How precise a variant's settings let it be."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...core.devices import uses_tf32
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.settings import Settings
from ...judge.evidence import rounding_of


class CudnnWatch(TorchDispatchMode):
    saw_one = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_one |= bool(re.search(r"conv(olution|_transpose|\dd)|rnn|lstm|gru", func.__name__))
        return func(*args, **kwargs or {})


def calls_cudnn(lineup: Lineup, name: str) -> bool:
    """Whether its eager form has a convolution or a recurrent layer."""

    eager = lineup.prepare(name, lineup.case.settings(name))
    eager.start(lineup.case.draw())
    seen = CudnnWatch()  # type: ignore[no-untyped-call]
    with eager.entered(), seen:
        eager.forward()
    return seen.saw_one


def settings_rounding(lineup: Lineup, prepared: Prepared) -> float:
    dtypes = {prepared.conditions.dtype, *prepared.settings.dtypes()}
    if prepared.device.type == "cuda" and may_use_tf32(lineup, prepared):
        dtypes.add(torch.float16)
    return max(map(rounding_of, dtypes))


def may_use_tf32(lineup: Lineup, prepared: Prepared) -> bool:
    """By default cuDNN does, for convolutions and recurrent layers, and matmuls do not."""
    if prepared.conditions.dtype != torch.float32 or prepared.settings.tf32 is not None:
        return prepared.conditions.dtype == torch.float32 and bool(prepared.settings.tf32)
    with prepared.entered():
        in_cudnn = torch.backends.cudnn.enabled and uses_tf32(torch.backends.cudnn)
        in_matmuls = uses_tf32(torch.backends.cuda.matmul)
    watch = partial(lineup.visit, prepared.name, calls_cudnn)
    return in_matmuls or (in_cudnn and lineup.case.outcomes.get(("cudnn", prepared.name), watch))


def at_precision_of(prepared: Prepared, settings: Settings) -> Settings:
    theirs = prepared.settings
    settings = replace(settings, dtype=theirs.dtype, tf32=theirs.tf32, amp=theirs.amp)
    half = theirs.half or theirs.autocast
    return replace(settings, autocast=half, loss_scale=theirs.loss_scale)

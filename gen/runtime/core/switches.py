"""torch's global switches. What a variant's code does to them holds for that variant alone."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .patches import PATCHES, replace_attributes
from .scope import Scope

Switch = tuple[Callable[[], Any], Callable[[Any], object]]  # How to read it, and to set it.
BACKEND_FLAGS = (
    "mkldnn.enabled cudnn.enabled cudnn.benchmark cudnn.deterministic cudnn.allow_tf32"
    " fp32_precision cuda.matmul.fp32_precision mkldnn.matmul.fp32_precision"
    " cudnn.conv.fp32_precision cudnn.rnn.fp32_precision quantized.engine"
)


def flushes_denormals(smallest: float = 5e-324) -> bool:
    return smallest * 1.0 == 0


@functools.cache
def known_switches() -> dict[str, Switch]:
    """The older flags for precision come first, as they also set the newer."""
    found: dict[str, Switch] = {
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        "debug": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "denormals": (flushes_denormals, torch.set_flush_denormal),
        "mha": (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
    }
    for kind in ("flash", "math", "mem_efficient", "cudnn"):
        names = f"{kind}_sdp_enabled", f"enable_{kind}_sdp"
        found[kind] = getattr(torch.backends.cuda, names[0]), getattr(torch.backends.cuda, names[1])
    for path in BACKEND_FLAGS.split():
        *holders, name = path.split(".")
        with contextlib.suppress(AttributeError):  # In an older torch.
            holder = functools.reduce(getattr, holders, torch.backends)
            found[path] = functools.partial(getattr, holder, name), functools.partial(
                setattr, holder, name
            )
    return found


def read_switches() -> Scope:
    found = {}
    for name, (read, _) in known_switches().items():
        try:
            found[name] = read()
        except (RuntimeError, AttributeError):  # The older flags raise beside the newer.
            found[name] = None
    return found


def set_switches(wanted: Scope) -> None:
    for name, (read, write) in known_switches().items():
        if wanted.get(name) is not None:
            with contextlib.suppress(RuntimeError):
                if read() == wanted[name]:
                    continue
            write(wanted[name])


@contextlib.contextmanager
def own_switches(own: Scope) -> Iterator[None]:
    """Sets those in `own`, and adds to it what is changed inside."""
    outside = inside = read_switches()
    if own:
        set_switches(own)
        inside = read_switches()
    unpatched = replace_attributes(own.get(PATCHES, {}))
    try:
        yield
    finally:
        replace_attributes(unpatched)
        if (now := read_switches()) != inside:
            own |= {name: value for name, value in now.items() if value != inside[name]}
        if now != outside:
            set_switches(outside)

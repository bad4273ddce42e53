"""Settings on a device, and holding them without a leak."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..values.copying import Copier
from .devices import stream_kept
from .errors import Refusal
from .scope import Scope, evaluate, wanted
from .settings import Settings, dtype_of
from .switches import own_switches


def hold_tf32(stack: contextlib.ExitStack, is_on: bool) -> None:
    """Through both of torch's sets of flags: reading the older raises while they disagree."""
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    newer = [matmul, cudnn.conv, cudnn.rnn] if hasattr(torch.backends, "fp32_precision") else []
    for flags in newer:
        stack.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
    for flags, was_on in ((matmul, False), (cudnn, True)):
        with contextlib.suppress(RuntimeError):  # Then only the newer were set.
            was_on = flags.allow_tf32
        stack.callback(setattr, flags, "allow_tf32", was_on)
        flags.allow_tf32 = is_on
    for flags in newer:
        flags.fp32_precision = "tf32" if is_on else "ieee"


@dataclass(frozen=True)
class Conditions:
    settings: Settings
    device: torch.device
    switches: Scope = field(default_factory=dict)  # Those that the variant's own code has set.

    @property
    def dtype(self) -> torch.dtype:
        given = dtype_of(self.settings.dtype) or torch.float32
        return torch.float64 if self.settings.widen else given

    def copier(self, dtype: str | bool | None) -> Copier:
        layout, widen = self.settings.memory_format, bool(self.settings.widen)
        return Copier(self.device, dtype_of(dtype), layout, widen)

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        if dtype := dtype_of(self.settings.autocast):
            return torch.autocast(self.device.type, dtype)
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def held(self, grad: str, scope: Scope, is_repeat: bool = False) -> Iterator[None]:
        """All but autocast, which would hide its casts if it stayed open across calls."""
        settings = self.settings
        with contextlib.ExitStack() as stack:
            if self.switches or not is_repeat:
                stack.enter_context(own_switches(self.switches))
            if self.device.type != "cpu" and self.device.index is not None:
                stack.enter_context(torch.accelerator.device_index(self.device.index))
            stack.enter_context(stream_kept(self.device))
            if settings.threads and settings.threads != torch.get_num_threads():
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(settings.threads)
            if settings.tf32 is not None:
                hold_tf32(stack, settings.tf32)
            if settings.deterministic is not None:
                was_on = torch.are_deterministic_algorithms_enabled()
                warns = torch.is_deterministic_algorithms_warn_only_enabled()
                stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=warns)
                torch.use_deterministic_algorithms(settings.deterministic)
            if settings.cudnn_benchmark is not None:
                stack.callback(
                    setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark
                )
                torch.backends.cudnn.benchmark = settings.cudnn_benchmark
            if settings.widen:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
            if grad == "inference":
                stack.enter_context(torch.inference_mode())
            stack.enter_context(torch.set_grad_enabled(grad == "enabled"))
            for context in settings.context:
                # One that needs the model has to wait until there is a model.
                if scope.keys() >= set(wanted(context)):
                    made = evaluate(context, scope)
                    if not hasattr(type(made), "__enter__"):
                        raise Refusal(f"context gives {made!r}, not a context manager")
                    stack.enter_context(made)
            yield

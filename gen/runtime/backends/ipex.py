"""The ipex backend: Intel Extension for PyTorch, which optimises a model."""

from importlib import import_module
from typing import Any

import torch

from ..core.errors import Refusal, Skip
from ..core.prepared import Prepared
from ..core.scope import Scope
from ..core.settings import dtype_of
from .building import BuildingBackend, CallWith


class IpexBackend(BuildingBackend):
    name = "ipex"
    is_foreign = True

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self.wraps_model = True
        self.ipex = import_module("intel_extension_for_pytorch")
        if prepared.settings.mode == "train" and not prepared.trains:
            raise Refusal("ipex cannot honour mode: train")

    def wrap_model(self, model: Any, call_with: CallWith) -> Any:
        if self.needs_backward:
            raise Skip("ipex optimises a copy of the model, for inference only")
        if not self.built:
            self.calls_to(model, call_with)
        settings = self.prepared.settings
        options: Scope = {"dtype": dtype_of(settings.autocast) or self.prepared.conditions.dtype}
        if (
            options["dtype"] != torch.float32
            and torch.backends.cpu.get_cpu_capability() != "AVX512"
        ):
            options["weights_prepack"] = False  # Packing 16-bit weights needs AVX-512.
        return self.once(None, lambda: self.ipex.optimize(model, **options | self.options()))

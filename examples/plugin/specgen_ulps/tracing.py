"""The make_fx backend."""

from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from specgen.plugin import FlatBackend, FlatModule


class MakeFxBackend(FlatBackend):
    name = "make_fx"

    def build(self, module: FlatModule, tensors: tuple[torch.Tensor, ...]) -> Any:
        return make_fx(module, **self.options())(*tensors)

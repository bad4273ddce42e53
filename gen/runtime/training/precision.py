"""Mixed precision: master weights and the loss scale."""

import copy
import types
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map_only

from ..core.errors import Refusal
from ..core.settings import Settings
from ..values.copying import copy_hooks
from ..values.trees import tensors_in


def to_float32(output: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda t: t.float() if t.is_floating_point() else t, output)


class MasterWeights:
    """For O2: a half-precision twin does the work, and shares the float32 BatchNorms."""

    def __init__(self, model: torch.nn.Module, half: torch.dtype) -> None:
        norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
        kept = [item for n in norms for item in (n, *n.parameters(), *n.buffers())]
        memo: dict[int, object] = {id(item): item for item in kept}
        for tensor in tensors_in(model).values():
            cast = tensor.detach().to(
                half if tensor.is_floating_point() else tensor.dtype, copy=True
            )
            if isinstance(tensor, torch.nn.Parameter):
                cast = torch.nn.Parameter(cast, tensor.requires_grad)
            copy_hooks(tensor, cast)
            memo.setdefault(id(tensor), cast)
        # _apply lets a recurrent layer flatten its new weights.
        self.half_model = copy.deepcopy(model, memo)._apply(lambda tensor: tensor)
        pairs = zip(model.parameters(), self.half_model.parameters(), strict=True)
        self.pairs = [(master, twin) for master, twin in pairs if master is not twin]

    def take_gradients(self) -> None:
        for master, twin in self.pairs:
            if twin.grad is not None and master.grad is not None:
                master.grad.copy_(twin.grad)
            elif twin.grad is not None:
                master.grad = twin.grad.to(master.dtype)
            twin.grad = None

    def give_weights(self) -> None:
        with torch.no_grad():
            for master, twin in self.pairs:
                twin.copy_(master)


class LossScaler(GradScaler):
    """torch's scaler, which may also stay fixed, and counts the steps that it skips."""

    def __init__(self, device: torch.device, scale: float, is_dynamic: bool) -> None:
        super().__init__(device.type, init_scale=scale)
        self.is_dynamic, self.first = is_dynamic, scale
        self.overflows: list[torch.Tensor] = []
        self.skipped: Any = 0  # A tensor, so that counting does not wait for the device.

    @classmethod
    def for_settings(
        cls, settings: Settings, device: torch.device, first: float | None
    ) -> "LossScaler | None":
        scale = settings.loss_scale
        if scale == "dynamic":
            return cls(device, first or 2.0**16, True)
        return cls(device, float(scale), False) if scale and scale != 1 else None

    def _unscale_grads_(
        self, optimizer: Any, inv_scale: Any, found_inf: Any, allow_fp16: bool
    ) -> Any:
        # Under O3 the gradients themselves are float16, which torch refuses by default.
        found = super()._unscale_grads_(optimizer, inv_scale, found_inf, True)
        self.overflows += found.values()
        return found

    def unscale_all(self, optimizers: list[Any], unowned: list[torch.Tensor]) -> None:
        if not optimizers:
            raise Refusal("a loss scale needs an optimizer to undo it; set loss_scale: 1")
        # before_step may look at gradients that no optimizer owns.
        self.others = types.SimpleNamespace(param_groups=[{"params": unowned}])
        for optimizer in list[Any]([*optimizers, self.others]):
            self.unscale_(optimizer)

    def step_all(self, optimizers: list[Any]) -> None:
        for optimizer in optimizers:
            if any(p.grad is not None for group in optimizer.param_groups for p in group["params"]):
                self.step(optimizer)
        if optimizers:
            self.skipped = self.skipped + (sum(self.overflows) > 0)
        self.overflows.clear()
        self.update(None if self.is_dynamic else self.first)

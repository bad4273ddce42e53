"""The first environment's weights and inputs: one seed need not draw the same in another."""

import hashlib
import os
import shutil
from dataclasses import dataclass

import torch

from ..core.errors import Refusal
from ..values.kinds import identical, is_plain
from ..values.trees import Tensors, tensors_in


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    target = tensor.detach()
    for dim, stride in enumerate(tensor.stride() if is_plain(tensor) else ()):
        if not stride:  # An expanded dimension has one place to write to.
            target, values = target.narrow(dim, 0, 1), values.narrow(dim, 0, 1)
    target.copy_(values)


@dataclass
class Store:
    folder: str
    is_source: bool

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.mkdir(self.folder, 0o700)

    def share(self, key: object, drawn: object) -> None:
        path = os.path.join(self.folder, hashlib.sha256(ascii(key).encode()).hexdigest())
        tensors = tensors_in(drawn)
        if os.path.exists(path):
            self.fill(tensors, torch.load(path, weights_only=False))
        elif self.is_source and tensors:
            # Clones, as torch.save refuses views of one storage in two dtypes.
            torch.save({k: v.detach().clone() for k, v in tensors.items()}, path)

    def fill(self, tensors: Tensors, stored: Tensors) -> None:
        for name, tensor in tensors.items():
            values = stored.get(name)
            if values is None and not isinstance(tensor, torch.nn.Parameter):
                continue
            if values is not None and identical(values, tensor):
                continue
            forms = [
                "absent" if t is None else f"{t.dtype} {tuple(t.shape)}" for t in (tensor, values)
            ]
            if forms[0] != forms[1]:
                raise Refusal(
                    f"the environments cannot share {name.lstrip('.')}: it is {forms[0]}"
                    f" here, and {forms[1]} in the first"
                )
            assert values is not None
            overwrite(tensor, values)

"""Noticing, by value, what a call changed, and putting it back."""

from typing import Any

import torch

from .copying import Copier, is_plain
from .trees import leaves, walk


def identical(old: object, new: object) -> bool:
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return old is new or (type(old) is type(new) and repr(old) == repr(new))
    if old.is_nested:
        return all(map(identical, old.unbind(), new.unbind()))
    if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
        return False
    old, new = old.to_dense(), new.to_dense()
    return torch.equal(old, new) or bool(((old == new) | (old != old) & (new != new)).all())


def placement(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def point_at(tensor: torch.Tensor, data: torch.Tensor) -> None:
    place = data.untyped_storage(), data.storage_offset(), data.shape, data.stride()
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = data.new_empty(0).set_(*place)


class Snapshot:
    def __init__(self, value: object) -> None:
        self.value = value
        self.saved = leaves(value)
        self.tensors: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self.containers: list[tuple[Any, Any]] = []
        copier = Copier()
        for path, item, is_leaf in walk(value):
            if isinstance(item, torch.Tensor):
                self.saved[path] = copier.tensor(item)
                self.tensors.append((item, item.detach(), self.saved[path]))
            elif isinstance(item, torch.nn.Module):
                tables = [module._buffers for module in item.modules()]
                self.containers += [(t, dict(t)) for t in tables if isinstance(t, dict)]
            elif isinstance(item, list):
                self.containers.append((item, list(item)))
            elif isinstance(item, dict):
                self.containers.append((item, dict(item)))
            elif hasattr(item, "__dict__") and not is_leaf:
                self.containers.append((vars(item), dict(vars(item))))

    def changed(self) -> bool:
        now = leaves(self.value)
        is_same = now.keys() == self.saved.keys()
        return not (is_same and all(identical(self.saved[path], now[path]) for path in now))

    def restore(self) -> None:
        for container, content in self.containers:
            if isinstance(container, list):
                container[:] = content
            else:
                container.clear()
                for key, item in content.items():
                    container[key] = item
        for tensor, home, saved in self.tensors:
            if not is_plain(tensor):
                if not identical(saved, tensor):
                    with torch.inference_mode(tensor.is_inference()):
                        home.copy_(saved)
                continue
            if placement(tensor) != placement(home):
                point_at(tensor, home)
            storage, content = home.untyped_storage(), saved.untyped_storage()
            if storage.nbytes() != content.nbytes():
                storage.resize_(content.nbytes())
            storage.copy_(content)

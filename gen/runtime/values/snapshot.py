"""Noticing, by value, what a call changed, and putting it back."""

import operator
from typing import Any

import torch

from ..core.errors import own_work
from .copying import Copier, whole_storage
from .generators import generators_in, set_state, state_of
from .kinds import flagged_like, identical, is_plain
from .trees import tensors_in, walk


def placement(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def point_at(tensor: torch.Tensor, data: torch.Tensor) -> None:
    place = data.untyped_storage(), data.storage_offset(), data.shape, data.stride()
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = flagged_like(data.new_empty(0).set_(*place), data)


def is_twin(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether their whole storages are alike."""
    if not (is_plain(tensor) and is_plain(other) and placement(tensor)[1:] == placement(other)[1:]):
        return False
    wholes = map(whole_storage, (tensor, other))
    return tensor.storage_offset() == other.storage_offset() and identical(*wholes)


def contents_of(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Snapshot:
    @own_work("copy a value")
    def __init__(self, value: object, source: object = None) -> None:
        """Tensors that are as in `source`, which nothing changes, need no copy."""
        self.value, self.saved = value, tensors_in(value)
        self.tensors: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self.containers: list[tuple[Any, Any]] = []
        self.objects: set[int] = set()  # The ids of those that are attributes.
        self.generators = [(generator, state_of(generator)) for generator in generators_in(value)]
        copier, sources = Copier(), tensors_in(source)
        for path, item, is_leaf in walk(value, with_atoms=False):
            if isinstance(item, torch.Tensor):
                is_known = path in sources and is_twin(item, sources[path])
                self.saved[path] = sources[path].detach() if is_known else copier.tensor(item)
                self.tensors.append((item, item.detach(), self.saved[path]))
            elif isinstance(item, torch.nn.Module):
                tables = [module._buffers for module in item.modules()]
                self.containers += [(t, dict(t)) for t in tables if isinstance(t, dict)]
            elif isinstance(item, (list, dict)):
                self.containers.append((item, list(item) if isinstance(item, list) else dict(item)))
            elif hasattr(item, "__dict__") and not is_leaf:
                self.objects.add(id(vars(item)))
                self.containers.append((vars(item), dict(vars(item))))

    @own_work("tell whether a value changed")
    def changed(self) -> bool:
        for old, new in (map(contents_of, pair) for pair in self.containers):
            if len(old) != len(new):
                return True
            if not (all(map(operator.is_, old, new)) or all(map(identical, old, new))):
                return True
        now = tensors_in(self.value)
        is_same = now.keys() == self.saved.keys()
        return not (is_same and all(identical(self.saved[path], now[path]) for path in now))

    def follow_move(self) -> None:
        """After its tensors were given fresh memory."""
        self.tensors = [(tensor, tensor.detach(), saved) for tensor, _, saved in self.tensors]

    @own_work("put a value back")
    def restore(self) -> None:
        for generator, state in self.generators:
            set_state(generator, state)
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

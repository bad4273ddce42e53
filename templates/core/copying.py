"""Copies that keep strides, storage offsets and aliasing, through a move and a cast."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch

from .scope import Refusal
from .trees import tensors_in, walk

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a storage, an offset, a shape and strides tell all about it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
        and not (tensor.is_conj() or tensor.is_neg())
    )


@dataclass
class Copier:
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    memory_format: str | None = None
    widen: bool = False  # Go on to float64, after rounding to dtype.
    storages: dict[Any, torch.UntypedStorage] = field(default_factory=dict)
    memo: dict[int, Any] = field(default_factory=dict)

    def cast(self, tensor: torch.Tensor, keep_dtype: bool = False) -> torch.Tensor:
        if self.dtype and tensor.is_floating_point() and not keep_dtype:
            tensor = tensor.to(self.dtype)
        if self.widen and (tensor.is_floating_point() or tensor.is_complex()):
            tensor = tensor.to(torch.cdouble if tensor.is_complex() else torch.double)
        return tensor.to(self.device)

    def lay_out(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.memory_format == "contiguous" and is_plain(tensor):
            return tensor.contiguous()
        if self.memory_format and is_plain(tensor) and tensor.dim() in CHANNELS_LAST:
            return tensor.to(memory_format=CHANNELS_LAST[tensor.dim()])
        return tensor

    def tensor(self, source: torch.Tensor, keep_dtype: bool = False) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(source):
            raise Refusal("a lazy module has no weights yet: give it its sizes")
        source = source.detach()
        if not is_plain(source):
            return self.cast(source.clone(), keep_dtype)
        empty = self.cast(source.new_empty(0), keep_dtype)
        storage = source.untyped_storage()
        is_cast = empty.dtype != source.dtype or self.widen
        key = (storage._cdata, (source.dtype, keep_dtype) if is_cast else None)
        if key not in self.storages:
            whole = source.new_empty(0).set_(storage)
            moved = self.cast(whole, keep_dtype)
            fresh = moved.untyped_storage()
            self.storages[key] = fresh.clone() if moved is whole else fresh
            # Held, so that a later storage cannot take its address as a key.
            self.storages[key, "source"] = storage
        layout = (source.storage_offset(), source.shape, source.stride())
        return self.lay_out(empty.set_(self.storages[key], *layout))

    def tree(self, value: Any, keep_dtype: bool = False) -> Any:
        for source in tensors_in(value).values():
            if id(source) not in self.memo:
                fresh = self.tensor(source, keep_dtype)
                if isinstance(source, torch.nn.Parameter):
                    fresh = torch.nn.Parameter(fresh, requires_grad=False)
                vars(fresh).update(vars(source) if is_plain(source) else {})
                self.memo[id(source)] = fresh.requires_grad_(source.requires_grad)
        copied = copy.deepcopy(value, self.memo)
        if not keep_dtype:
            self.settle(copied)
        return copied

    def settle(self, value: Any, spare: frozenset[int] = frozenset()) -> None:
        """Convert the modules in a value where they stand, as Module.to does."""
        for _, item, _ in walk(value):
            if isinstance(item, torch.nn.Module):
                item._apply(lambda t: t if id(t) in spare else self.convert(t))

    def convert(self, tensor: torch.Tensor) -> torch.Tensor:
        is_wide = self.widen and tensor.dtype == torch.float64
        return self.lay_out(self.cast(tensor, keep_dtype=is_wide))

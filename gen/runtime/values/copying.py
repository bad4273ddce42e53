"""Copies that keep strides, storage offsets and aliasing, through a move and a cast."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..core.errors import Refusal
from .trees import tensors_in, walk

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a storage, an offset, a shape and strides tell all about it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        # Other devices may keep a tensor in a format of their own.
        and tensor.device.type in ("cpu", "cuda", "mps", "xpu")
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
        and not (tensor.is_conj() or tensor.is_neg())
    )


def converted(
    view: torch.Tensor,
    convert: Callable[[torch.Tensor], torch.Tensor],
    storages: dict[object, tuple[torch.Tensor, torch.Tensor]],
    kind: object = None,
) -> torch.Tensor:
    """Converts its whole storage, once, so that strides, offsets and aliasing stay."""
    if (key := (view.untyped_storage()._cdata, kind)) not in storages:
        # The source is held, so that no later storage takes its address as a key.
        whole = view.new_empty(0).set_(view.untyped_storage())
        storages[key] = convert(whole), whole
    flat, whole = storages[key]
    flat = flat.view(view.dtype) if flat.dtype == whole.dtype else flat
    return flat.as_strided(view.shape, view.stride(), view.storage_offset()).detach()


@dataclass
class Copier:
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    memory_format: str | None = None
    widen: bool = False  # Go on to float64, after rounding to dtype.
    storages: dict[object, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    memo: dict[int, object] = field(default_factory=dict)

    def cast(self, tensor: torch.Tensor, keep_dtype: bool = False) -> torch.Tensor:
        if self.dtype and tensor.is_floating_point() and not keep_dtype:
            tensor = tensor.to(self.dtype)
        if self.widen and (tensor.is_floating_point() or tensor.is_complex()):
            tensor = tensor.to(torch.cdouble if tensor.is_complex() else torch.double)
        return tensor.to(self.device)

    def lay_out(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self.memory_format or tensor.layout != torch.strided:
            return tensor
        if self.memory_format == "contiguous":
            return tensor.contiguous()
        layout = CHANNELS_LAST.get(tensor.dim())
        return tensor.to(memory_format=layout) if layout else tensor

    def tensor(self, source: torch.Tensor, keep_dtype: bool = False) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(source):
            raise Refusal("a lazy module has no weights yet: give it its sizes")
        source = source.detach()
        if not is_plain(source):
            return self.cast(source.clone(), keep_dtype)
        dtype = self.cast(source.new_empty(0), keep_dtype).dtype
        kind = (source.dtype, keep_dtype) if dtype != source.dtype or self.widen else None

        def convert(whole: torch.Tensor) -> torch.Tensor:
            moved = self.cast(whole, keep_dtype)
            return whole.clone() if moved is whole else moved

        return self.lay_out(converted(source, convert, self.storages, kind))

    def tree(
        self, value: Any, keep_dtype: bool = False, spare: frozenset[int] = frozenset()
    ) -> Any:
        for source in tensors_in(value).values():
            if id(source) not in self.memo:
                fresh = self.tensor(source, keep_dtype)
                if isinstance(source, torch.nn.Parameter):
                    fresh = torch.nn.Parameter(fresh, requires_grad=False)
                # Even an empty __dict__ would slow each method call on the tensor.
                if is_plain(source) and vars(source):
                    vars(fresh).update(vars(source))
                self.memo[id(source)] = fresh.requires_grad_(source.requires_grad)
        copied = copy.deepcopy(value, self.memo)
        if not keep_dtype:
            self.settle(copied, spare)
        return copied

    def settle(self, value: object, spare: frozenset[int] = frozenset()) -> None:
        """Convert the modules in a value where they stand, as Module.to does."""
        for _, item, _ in walk(value):
            if isinstance(item, torch.nn.Module):
                item._apply(lambda t: t if id(t) in spare else self.convert(t))

    def convert(self, tensor: torch.Tensor) -> torch.Tensor:
        is_wide = self.widen and tensor.dtype == torch.float64
        return self.lay_out(self.cast(tensor, keep_dtype=is_wide))

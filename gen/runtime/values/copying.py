"""Copies that keep strides, storage offsets and aliasing, through a move and a cast."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..core.errors import Refusal
from .kinds import cast_dtype, flagged_like, is_plain, kind_of
from .trees import tensors_in, walk

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def whole_storage(view: torch.Tensor) -> torch.Tensor:
    return view.new_empty(0).set_(view.untyped_storage())


def converted(
    view: torch.Tensor,
    convert: Callable[[torch.Tensor], torch.Tensor],
    storages: dict[object, tuple[torch.Tensor, torch.Tensor]],
    kind: object = None,
) -> torch.Tensor:
    """Converts its whole storage, once, so that strides, offsets and aliasing stay."""
    if (key := (view.untyped_storage()._cdata, kind)) not in storages:
        # The source is held, so that no later storage takes its address as a key.
        whole = whole_storage(view)
        storages[key] = convert(whole), whole
    flat, whole = storages[key]
    flat = flat.view(view.dtype) if flat.dtype == whole.dtype else flat
    return flat.as_strided(view.shape, view.stride(), view.storage_offset()).detach()


def copy_hooks(source: torch.Tensor, fresh: torch.Tensor) -> None:
    """A hook on a gradient is part of the work, and deepcopy drops it."""
    hooks, later_hooks = source._backward_hooks or {}, source._post_accumulate_grad_hooks or {}
    if hooks or later_hooks:
        was_tracked = fresh.requires_grad
        fresh.requires_grad_()
        for hook in hooks.values():
            fresh.register_hook(hook)
        for hook in later_hooks.values():
            fresh.register_post_accumulate_grad_hook(hook)
        fresh.requires_grad_(was_tracked)


@dataclass
class Copier:
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    memory_format: str | None = None
    widen: bool = False  # Go on to float64, after rounding to dtype.
    storages: dict[object, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    memo: dict[int, object] = field(default_factory=dict)

    def cast(self, tensor: torch.Tensor, keep_dtype: bool = False) -> torch.Tensor:
        tensor = tensor.to(cast_dtype(tensor, None if keep_dtype else self.dtype))
        return tensor.to(self.device, cast_dtype(tensor, torch.double if self.widen else None))

    def lay_out(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self.memory_format or tensor.layout != torch.strided or tensor.is_nested:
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
            return kind_of(source).copy(source, lambda tensor: self.cast(tensor, keep_dtype))
        dtype = self.cast(source.new_empty(0), keep_dtype).dtype
        # As real numbers and without flags, so that z, z.conj() and z.imag stay views of one.
        view = flagged_like(source, source)
        if source.is_complex():
            view, dtype = torch.view_as_real(view), dtype.to_real()
        is_cast = dtype != view.dtype or self.widen
        rounded = cast_dtype(source, None if keep_dtype else self.dtype)
        rounded = rounded.to_real() if source.is_complex() else rounded

        def convert(whole: torch.Tensor) -> torch.Tensor:
            return (moved := whole.to(rounded)).to(self.device, dtype, copy=moved is whole)

        fresh = converted(view, convert, self.storages, (view.dtype, rounded) if is_cast else None)
        fresh = torch.view_as_complex(fresh) if source.is_complex() else fresh
        return self.lay_out(flagged_like(fresh, source).detach())

    def tree(self, value: Any, keep_dtype: bool = False) -> Any:
        for source in (sources := tensors_in(value)).values():
            if id(source) not in self.memo:
                fresh = self.tensor(source, keep_dtype)
                if isinstance(source, torch.nn.Parameter):
                    fresh = torch.nn.Parameter(fresh, requires_grad=False)
                # Even an empty __dict__ would slow each method call on the tensor.
                if is_plain(source) and vars(source):
                    vars(fresh).update(vars(source))
                copy_hooks(source, fresh)
                self.memo[id(source)] = fresh.requires_grad_(source.requires_grad)
        has_script = False
        for _, item, is_leaf in walk(value, with_atoms=False):
            has_script |= isinstance(item, torch.jit.ScriptModule)
            if is_leaf and type(item) in (list, dict):  # Of atoms, which deepcopy is slow on.
                self.memo.setdefault(id(item), item.copy())
        # TorchScript clones its own weights, whose gradients would then flow to the originals.
        with torch.no_grad() if has_script else contextlib.nullcontext():
            copied = copy.deepcopy(value, self.memo)
        for path, fresh in tensors_in(copied).items() if has_script else ():
            fresh.requires_grad_(sources[path].requires_grad)
        if not keep_dtype:
            self.settle(copied)
        return copied

    def settle(self, value: object, spare: frozenset[int] = frozenset()) -> None:
        """Convert the modules in a value where they stand, as Module.to does."""
        for _, item, _ in walk(value, with_atoms=False):
            if isinstance(item, torch.nn.Module):
                item._apply(lambda t: t if id(t) in spare else self.convert(t))

    def convert(self, tensor: torch.Tensor) -> torch.Tensor:
        is_wide = self.widen and tensor.dtype in (torch.double, torch.cdouble)
        return self.lay_out(self.cast(tensor, keep_dtype=is_wide))

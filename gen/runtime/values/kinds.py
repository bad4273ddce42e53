"""Each kind of tensor: how it is copied, saved, compared and differentiated."""

import math
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch

from .trees import Tensors

Convert = Callable[[torch.Tensor], torch.Tensor]
NoiseSource = Callable[[str, Sequence[int]], torch.Tensor]  # For a part, in a shape.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
FLOAT4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
MOST_NOISE = 2**22 - 3  # Larger sparse tensors share gradients between positions.


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a storage, an offset, a shape, strides and two flags tell all about it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        # Other devices may keep a tensor in a format of their own.
        and tensor.device.type in ("cpu", "cuda", "mps", "xpu")
        and not (tensor.is_quantized or tensor.is_nested)
    )


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Those that a subclass is made of."""
    flatten = getattr(tensor, "__tensor_flatten__", None)
    held = [getattr(tensor, name) for name in flatten()[0]] if flatten else []
    return list(filter(torch.is_tensor, held))


def is_distributed(tensor: torch.Tensor) -> bool:
    return hasattr(type(tensor), "full_tensor")


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    """What a DTensor, or the result of a collective that is under way, stands for."""
    found: Any = tensor
    found = found.full_tensor() if is_distributed(tensor) else found
    return found.clone() if hasattr(found, "trigger_wait") else found  # type: ignore[no-any-return]


def flagged_like(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Toggles the lazy conjugation and negation that `like` has."""
    tensor = tensor.conj() if like.is_conj() else tensor
    return torch._neg_view(tensor) if like.is_neg() else tensor


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.view(INTEGERS[tensor.element_size()])


def cast_dtype(tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.dtype:
    """What the `dtype` setting makes of it. Packed and quantised types are data formats."""
    if dtype and tensor.is_complex():
        if dtype.itemsize < 4:
            warnings.warn(f"complex tensors are complex64 under {dtype}", stacklevel=1)
        return torch.cdouble if dtype == torch.double else torch.cfloat
    is_cast = tensor.is_floating_point() and "float4" not in str(tensor.dtype)
    return dtype if dtype and is_cast else tensor.dtype


class Strided:
    def copy(self, tensor: torch.Tensor, convert: Convert) -> torch.Tensor:
        """One that `is_plain` is copied with its whole storage instead."""
        return convert(tensor.clone())

    def parts(self, tensor: torch.Tensor) -> Tensors:
        """What is saved and compared in its place, by the suffix that names each."""
        return {"": tensor.resolve_conj().resolve_neg()}

    def is_same(self, old: torch.Tensor, new: torch.Tensor) -> bool:
        """Of two such parts, of one shape and dtype."""
        if is_plain(old) and is_plain(new):
            return torch.equal(bits_of(old), bits_of(new))
        if inner := inner_tensors(old):  # Such as torchao's, which have no `==`.
            return type(old) is type(new) and all(map(identical, inner, inner_tensors(new)))
        return bool(((old == new) | (old != old) & (new != new)).all())

    def home(self, tensor: torch.Tensor) -> int:
        """What tensors that share their values' memory have in common."""
        has_storage = is_plain(tensor) or tensor.is_quantized
        return tensor.untyped_storage().data_ptr() if has_storage else id(tensor)

    def numbers(self, tensor: torch.Tensor) -> torch.Tensor:
        """Such a part's values, in a dtype that torch can cast."""
        if "float4" in str(tensor.dtype):
            table = torch.tensor([*FLOAT4_VALUES, *(-v for v in FLOAT4_VALUES)]).bfloat16()
            return table[torch.stack([bits_of(tensor) % 16, bits_of(tensor) // 16], -1).int()]
        is_shell = "bits" in str(tensor.dtype) or str(tensor.dtype)[-4:-1] == "int"
        return (
            bits_of(tensor)
            if is_shell and tensor.dtype not in (torch.int8, torch.uint8)
            else tensor
        )

    def gradient(self, output: torch.Tensor, noise: NoiseSource) -> torch.Tensor:
        return torch.empty_like(output).copy_(noise("", output.shape))

    def fill(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        tensor.detach().copy_(values)


class Distributed(Strided):
    def parts(self, tensor: torch.Tensor) -> Tensors:
        """It takes all of its ranks."""
        return {"": whole_of(tensor)}

    def fill(self, tensor: Any, values: torch.Tensor) -> None:
        deal = import_module("torch.distributed.tensor").distribute_tensor
        given = values.detach().to(tensor.dtype), tensor.device_mesh, tensor.placements
        tensor.detach().copy_(deal(*given, src_data_rank=None))


class Sparse(Strided):
    def home(self, tensor: torch.Tensor) -> int:
        return super().home(tensor._values() if tensor.is_sparse else tensor.detach().values())

    def parts(self, tensor: torch.Tensor) -> Tensors:
        return {"": tensor.to_sparse_coo().coalesce()}

    def is_same(self, old: torch.Tensor, new: torch.Tensor) -> bool:
        return identical(old.indices(), new.indices()) and identical(old.values(), new.values())

    def gradient(self, output: torch.Tensor, noise: NoiseSource) -> torch.Tensor:
        """At each position that it holds, what a dense output of that shape would get."""
        whole = self.parts(output.detach())[""]
        table = noise("", [min(whole.numel(), MOST_NOISE)]).to(whole.device, whole.dtype)
        values = table[positions_of(whole) % max(len(table), 1)].view_as(whole.values())
        found = torch.sparse_coo_tensor(
            whole.indices(), values, whole.shape, check_invariants=False
        )
        if output.is_sparse:
            return found.coalesce()
        is_blocked = output.layout in (torch.sparse_bsr, torch.sparse_bsc)
        blocks = tuple(output.detach().values().shape[-2:]) if is_blocked else None
        return found.to_sparse(layout=output.layout, blocksize=blocks)


class Nested(Strided):
    def home(self, tensor: torch.Tensor) -> int:
        return super().home(tensor.detach().values())

    def parts(self, tensor: torch.Tensor) -> Tensors:
        return {f"[{index}]": part for index, part in enumerate(tensor.unbind())}

    def gradient(self, output: torch.Tensor, noise: NoiseSource) -> torch.Tensor:
        found = torch.empty_like(output.detach())
        for suffix, part in self.parts(found).items():
            part.copy_(noise(suffix, part.shape))
        return found


class Quantised(Strided):
    def is_same(self, old: torch.Tensor, new: torch.Tensor) -> bool:
        return torch.equal(old, new)

    def numbers(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.dequantize()


class Mkldnn(Strided):
    def copy(self, tensor: torch.Tensor, convert: Convert) -> torch.Tensor:
        return convert(tensor.to_dense()).to_mkldnn()

    def parts(self, tensor: torch.Tensor) -> Tensors:
        return {"": tensor.to_dense()}

    def gradient(self, output: torch.Tensor, noise: NoiseSource) -> torch.Tensor:
        return noise("", output.shape).to(output.dtype).to_mkldnn()


class Meta(Strided):
    def copy(self, tensor: torch.Tensor, convert: Convert) -> torch.Tensor:
        return tensor.to(convert(torch.empty(0, dtype=tensor.dtype)).dtype, copy=True)

    def parts(self, tensor: torch.Tensor) -> Tensors:
        return {"": torch.empty(*tensor.shape, 0, dtype=tensor.dtype)}


def kind_of(tensor: torch.Tensor) -> Strided:
    if tensor.is_meta or tensor.is_mkldnn:
        return Meta() if tensor.is_meta else Mkldnn()
    if tensor.is_nested or tensor.is_quantized:
        return Nested() if tensor.is_nested else Quantised()
    if is_distributed(tensor):
        return Distributed()
    return Strided() if tensor.layout == torch.strided else Sparse()


def positions_of(sparse: torch.Tensor) -> torch.Tensor:
    """Where its values would lie in the flattened dense tensor, in rising order."""
    strides = [math.prod(sparse.shape[dim + 1 :]) for dim in range(sparse.sparse_dim())]
    indices = sparse.indices()
    starts = (indices * indices.new_tensor(strides)[:, None]).sum(0)
    within = torch.arange(math.prod(sparse.shape[len(strides) :]), device=starts.device)
    return (starts[:, None] + within).flatten()


def identical(old: object, new: object) -> bool:
    """Bit for bit."""
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return old is new or (type(old) is type(new) and repr(old) == repr(new))
    if (old.layout, old.dtype, old.device) != (new.layout, new.dtype, new.device):
        return False
    if old is new:
        return True
    if is_distributed(old) or is_distributed(new):  # By this rank's shard alone.
        return type(old) is type(new) and all(map(identical, *map(inner_tensors, (old, new))))
    ours, theirs = (kind_of(side).parts(side.detach()) for side in (old, new))
    return ours.keys() == theirs.keys() and all(
        part.shape == theirs[k].shape and kind_of(part).is_same(part, theirs[k])
        for k, part in ours.items()
    )


def upstream_noise(shape: Sequence[int], seed: int, is_complex: bool = False) -> torch.Tensor:
    """Random, since sum() hides mistakes; rounded, so that every dtype gets the same."""
    drawn = torch.Generator().manual_seed(seed)
    real = torch.randn(shape, generator=drawn, dtype=torch.float).bfloat16()
    return (
        torch.complex(real.float(), upstream_noise(shape, seed + 1).float()) if is_complex else real
    )

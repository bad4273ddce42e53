"""The memory that one interpreted launch may touch.

Each argument's pointer has a number in its unused high bits. That survives all arithmetic, so an
access that lands in another tensor is still known to be this one's.
"""

import functools
import sys
from dataclasses import dataclass, field
from typing import Any

import torch

from ..core.kernels import Trespass
from ..script.report import counted

ADDRESS_BITS = 48


@dataclass
class KernelArgument:
    name: str
    tensor: torch.Tensor
    is_strict: bool
    is_written: bool = False

    def __post_init__(self) -> None:
        """In bytes. Unless it is strict, all of its storage may be touched."""
        tensor, storage = self.tensor, self.tensor.untyped_storage()
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        self.start = tensor.data_ptr()
        self.end = self.start + tensor.element_size() * (last + 1) * bool(tensor.numel())
        whole = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        self.low, self.high = (self.start, self.end) if self.is_strict else whole

    @functools.cached_property
    def held(self) -> Any:
        """Which elements of its span are its own, or None for all."""
        if not self.is_strict or self.tensor.is_contiguous() or not self.tensor.numel():
            return None
        found = torch.zeros((self.end - self.start) // self.tensor.element_size(), dtype=torch.bool)
        found.as_strided(self.tensor.shape, self.tensor.stride()).fill_(True)
        return found.numpy()

    def strays_among(self, addresses: Any, width: int) -> Any:
        strays = (addresses < self.low) | (addresses + width > self.high)
        if self.held is not None:
            inside = (addresses - self.start) // self.tensor.element_size()
            strays |= ~self.held[inside.clip(0, len(self.held) - 1)]
        return strays

    def words_for(self, strays: Any, width: int) -> str:
        size, shape = self.tensor.element_size(), list(self.tensor.shape)
        first, last = int(strays.min()), int(strays.max()) + width
        if last > self.end:
            where = f"up to {counted(-((self.end - last) // size), 'element')} past the end of"
        elif first < self.start:
            where = (
                f"up to {counted(-((first - self.start) // size), 'element')} before the start of"
            )
        else:
            offset, strides = (first - self.start) // size, self.tensor.stride()
            where = f"at offset {offset}, between the strides {strides} of"
        return f"{where} {self.name} {shape}"


def distinct_among(numbers: Any) -> list[int]:
    """Nearly always there is one."""
    return sorted(set((numbers[:1] if (numbers == numbers[:1]).all() else numbers).tolist()))


@dataclass
class LaunchMemory:
    is_strict: bool
    arguments: list[KernelArgument] = field(default_factory=list)

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        self.arguments.append(KernelArgument(name, tensor, self.is_strict))
        return tensor.data_ptr() + (len(self.arguments) << ADDRESS_BITS)

    def admit(self, pointers: Any, mask: Any, width: int, writes: bool) -> tuple[Any, Any]:
        """The true addresses, and the lanes of a load that must not be made."""
        numpy, verb = sys.modules["numpy"], "stores" if writes else "loads"
        numbers = pointers >> ADDRESS_BITS
        addresses = (pointers - (numbers << ADDRESS_BITS)).astype("int64")
        refused = numpy.zeros(pointers.shape, bool)
        # With no number, it came from a table of addresses.
        for number in filter(None, distinct_among(numbers[mask])):
            if number > len(self.arguments):
                raise Trespass(f"it {verb} far away from all of its tensors")
            argument = self.arguments[number - 1]
            argument.is_written |= writes
            strays = mask & (numbers == number) & argument.strays_among(addresses, width)
            if (writes or self.is_strict) and strays.any():
                raise Trespass(f"it {verb} {argument.words_for(addresses[strays], width)}")
            refused |= strays
        return addresses.astype("uint64"), refused

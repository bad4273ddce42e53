"""An accelerator named `toy`, registered in Python and backed by CPU tensors."""

import collections
import weakref

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

calls = collections.Counter()


# What a test may turn on: no float64, as on MPS, and an error that sticks, as on CUDA.
faults = set()


def poison():
    faults.add("stuck")
    module.synchronize()


def stray(value):
    """An illegal access, which only the next to wait hears of."""
    faults.add("stuck")
    return value


def aside(tensor):
    """A copy that another stream fills, and that is done only after a wait."""
    made = torch.zeros_like(tensor)
    module.pending.append(lambda: made.detach().copy_(tensor.detach()))
    return made


def refuse_float64(dtype):
    if dtype == torch.double and "no float64" in faults:
        raise TypeError("toy has no float64")


class Module(_DummyBackendModule):
    held = peak = 0
    pending = []

    def synchronize(self, device=None):
        calls["synchronize"] += 1
        if "stuck" in faults:
            raise RuntimeError("device-side assert triggered")
        while self.pending:
            self.pending.pop()()

    def memory_allocated(self, device):
        return self.held

    def max_memory_allocated(self, device):
        return self.peak

    def reset_peak_memory_stats(self, device):
        self.peak = self.held

    def account(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)


module = Module()
_setup_privateuseone_for_python_backend("toy", module)


class Toy(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data):
        refuse_float64(data.dtype)
        made = cls._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=data.dtype, device="toy:0"
        )
        made.held = data
        module.account(data.nbytes)
        weakref.finalize(made, module.account, -data.nbytes)
        return made

    def __repr__(self):
        return f"Toy({self.held})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        leaves_device = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        real_args, real_kwargs = tree_map_only(Toy, lambda t: t.held, (args, kwargs))
        result = func(*real_args, **real_kwargs)
        if func._schema.is_mutable and func._schema.name.endswith("_"):
            return None if result is None else args[0]
        return result if leaves_device else tree_map_only(torch.Tensor, Toy, result)


@torch.library.impl("aten::empty_strided", "PrivateUse1")
def empty_strided(size, stride, *, dtype=None, **ignored):
    return Toy(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::empty.memory_format", "PrivateUse1")
def empty(size, *, dtype=None, **ignored):
    return Toy(torch.empty(size, dtype=dtype))

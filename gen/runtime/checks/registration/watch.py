"""Seeing each custom operator that the work calls, and what autograd makes of it."""

import contextlib
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ...values.signatures import tensors_among, written_by
from .calls import CustomCall, has_kernel_at, is_composite_op
from .claims import plain_cause

TORCH_NAMESPACES = {
    *("aten", "prim", "prims", "profiler", "debugprims", "rngprims", "inductor", "export"),
    *("mkl", "mkldnn", "mkldnn_prepacked", "onednn", "prepacked", "sparse", "static_runtime"),
    *("quantized", "_quantized", "quantized_decomposed", "quantization", "streams", "torch_attn"),
    "triton_kernel",  # Ours, for a launch that is interpreted.
    *("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "_dtensor"),
    *("fsdp", "symm_mem", "flex_lib", "inductor_prims", "_inductor_debug", "torch_nn"),
    *("_native", "onnx", "onnx_symbolic", "debug_mode_ops"),
}
NO_FORMULA = "a gradient reaches it, and it has no autograd formula"


class CustomCallWatch(TorchDispatchMode):
    """The mode sees calls from C++ and TorchScript, but only below autograd and autocast, and
    neither composite operators nor those inside others. So calls from Python are intercepted.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[str, CustomCall] = {}  # One of each signature, on copies.
        self.uncopied: set[str] = set()
        self.differentiated: dict[str, CustomCall] = {}  # Those whose backward has run.
        self.autograd_faults: list[tuple[CustomCall, str]] = []
        self.in_backward: CustomCall | None = None
        self.refusal: BaseException | None = None  # The last error out of an operator.

    def note(self, op: Any, args: Any, kwargs: Any) -> CustomCall | None:
        devices = {tensor.device.type for tensor in tensors_among([args, kwargs])}
        cast = filter(torch.is_autocast_enabled, filter(torch.amp.is_autocast_available, devices))
        call = CustomCall(op, args, kwargs, {kind: torch.get_autocast_dtype(kind) for kind in cast})
        if not call.is_copyable():
            self.uncopied.add(call.name)
            return None
        if (key := call.signature()) not in self.calls:
            self.calls[key] = call.copied(with_gradients=True)
        return self.calls[key]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            return func(*args, **kwargs or {})
        if func.namespace not in TORCH_NAMESPACES:
            self.note(func, args, kwargs or {})
        return func._op(*args, **kwargs or {})

    def enter_backward(self, call: CustomCall, has_formula: bool, *_: object) -> None:
        self.in_backward = call
        if not has_formula:
            self.autograd_faults.append((call, NO_FORMULA))

    def leave_backward(self, call: CustomCall, *_: object) -> None:
        self.in_backward, self.differentiated[call.signature()] = None, call

    def blame_backward(self, error: BaseException, must_accept: bool) -> None:
        """For an error of the work. An operator in backward may refuse a size too."""
        if self.in_backward and (must_accept or error is not self.refusal):
            is_absent = "no autograd formula" in str(error)
            told = NO_FORMULA if is_absent else f"its backward fails: {plain_cause(error)}"
            self.autograd_faults.append((self.in_backward, told))

    def follow(self, call: CustomCall, op: Any, args: Any, kwargs: Any) -> Any:
        """Makes the call, and watches for a gradient that comes back to it."""
        tensors, written = tensors_among([args, kwargs]), written_by(op, args, kwargs)
        earlier = [tensor.grad_fn for tensor in tensors]
        tracked = [(t, t.grad_fn) for t in written if t.grad_fn and torch.is_grad_enabled()]
        # Under a mode, a kernel would run without autocast and autograd.
        with contextlib.nullcontext() if is_composite_op(op) else _disable_current_modes():
            output = op._op(*args, **kwargs)
        if any(tensor.grad_fn is node for tensor, node in tracked):
            told = "it writes to a tensor that needs a gradient, and autograd is not told"
            self.autograd_faults.append((call, told))
        keys = {f"Autograd{t.device.type.upper()}" for t in tensors if not t.is_meta}
        has_formula = is_composite_op(op) or has_kernel_at(op, "Autograd", *keys)
        for node in {t.grad_fn for t in tensors_among([output, written])} - {None, *earlier}:
            assert node
            node.register_prehook(partial(self.enter_backward, call, has_formula))
            node.register_hook(partial(self.leave_backward, call))
        return output

    def intercept(self, usual: Any, op: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(op, "_qualified_op_name", None) or op.name()
        # The tensors of torch.func are wrappers, which the mode gets without their wrapping.
        is_wrapped = torch._C._are_functorch_transforms_active()
        if name.partition("::")[0] in TORCH_NAMESPACES or is_wrapped:
            return usual(op, *args, **kwargs)
        if isinstance(op, torch._ops.OpOverloadPacket):
            op = getattr(op, torch._C._jit_resolve_packet(name, *args, **kwargs))
        if not (call := self.note(op, args, kwargs)):
            return op._op(*args, **kwargs)
        try:
            return self.follow(call, op, args, kwargs)
        except Exception as error:
            self.refusal = error
            raise

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def calling(usual: Any) -> Any:
            return lambda op, /, *args, **kwargs: self.intercept(usual, op, args, kwargs)

        with contextlib.ExitStack() as stack:
            # Work that compiles itself would hide its calls.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")
            for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket):
                stack.callback(setattr, kind, "__call__", kind.__call__)
                setattr(kind, "__call__", calling(kind.__call__))  # noqa: B010
            stack.enter_context(self)
            yield

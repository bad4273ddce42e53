"""Compiling a kernel for a GPU that need not be there: the interpreter takes what that refuses."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from ..core.errors import Refusal
from ..core.patches import Attributes, replace_attributes
from .sources import file_of_kernel, first_line_of, kernels_within_reach, quoted_at, triton_part

CAPABILITY = 90  # An H100's, the first to have both float8 and tensor descriptors.
NO_DEVICE = "absent"  # Keeps these out of a real device's cache.


class Uncompilable(Refusal):
    is_asserted = False  # By the kernel itself, for which autotuning drops a config.


class FrontEndDone(Exception):
    pass


@contextlib.contextmanager
def patched_with(attributes: Attributes) -> Iterator[None]:
    before = replace_attributes(attributes)
    try:
        yield
    finally:
        replace_attributes(before)


def refusal_of(kernel: Any, given: list[object], error: BaseException) -> Uncompilable:
    """With the innermost cause, at the innermost line that is not Triton's."""
    errors, known = triton_part("compiler.errors"), kernels_within_reach([kernel, *given])
    place, is_asserted, cause = (kernel, 1), False, error
    while True:
        if isinstance(cause, errors.CompilationError):
            is_asserted |= isinstance(cause, errors.CompileTimeAssertionFailure)
            if owner := next((one for one in known if one.src == cause.src), None):
                place = owner, getattr(cause.node, "lineno", 1)
        if not cause.__cause__:
            break
        cause = cause.__cause__
    told = str(getattr(cause, "error_message", None) or cause).strip() or type(cause).__name__
    line = quoted_at(file_of_kernel(place[0]), first_line_of(place[0].fn) + place[1] - 1)
    found = Uncompilable(f"it does not compile for a GPU (sm_{CAPABILITY}): {told:.600}\n{line}")
    found.is_asserted = is_asserted
    return found


def compile_for_a_gpu(kernel: Any, launch: Any, args: Any, kwargs: Any) -> None:
    """By Triton's own `launch`, which specialises as on a GPU, and remembers what it has done.

    The first form goes all the way. The front end refuses nearly all that is ever refused, in
    a twentieth of the time, so it alone gets the other sizes and configs.
    """

    def stop(*_: object) -> None:
        raise FrontEndDone

    def compiled(*args: object, **kwargs: object) -> bool:
        backend = triton_part("backends.nvidia.compiler").CUDABackend
        is_later = kernel.device_caches[NO_DEVICE][0]
        with patched_with({(backend, "make_ttir"): stop} if is_later else {}):
            with contextlib.suppress(FrontEndDone):
                triton_part("compiler").compile(*args, **kwargs)
        return True

    target = triton_part("backends.compiler").GPUTarget("cuda", CAPABILITY, 32)
    driver = types.SimpleNamespace(
        get_current_device=lambda: NO_DEVICE,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    try:
        with patched_with({(type(triton_part("runtime.driver").driver), "active"): driver}):
            kernel.device_caches[NO_DEVICE]  # Which gives it a `compile`.
            with patched_with({(kernel, "compile"): compiled}):
                launch(kernel, *args, grid=(1,), warmup=True, **kwargs)
    except Exception as error:
        raise refusal_of(kernel, [*args, *kwargs.values()], error) from None

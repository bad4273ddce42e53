"""The gaps in Triton's interpreter, mended. Left alone, several give wrong values in silence."""

import ast
import functools
import math
import re
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch

from ..core.errors import Skip
from ..core.patches import ABSENT, Attributes, replace_attributes
from .addresses import LaunchMemory
from .sources import triton_part

# Those that numpy lacks. The interpreter holds their bits, and would compute on those.
NARROW_TYPES = {
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
}
AS_IN_TORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2"
    " expm1 floor fmod hypot isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt"
    " signbit sin sinh sqrt tan tanh trunc add sub mul div"
)
LIBDEVICE: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in AS_IN_TORCH.split()},
    **dict.fromkeys(("rint", "nearbyint", "llrint", "float2int", "double2int"), torch.round),
    **dict.fromkeys(("round", "llround"), lambda x: (x + x.sign() / 2).trunc()),
    **dict.fromkeys(("finite", "isfinite"), torch.isfinite),
    "divide": torch.div,
    "powi": torch.pow,
    "rcp": torch.reciprocal,
    "fma": lambda x, y, z: x * y + z,
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "saturate": lambda x: x.clamp(0, 1).nan_to_num(0),
    "sinpi": lambda x: (math.pi * x).sin(),
    "cospi": lambda x: (math.pi * x).cos(),
    "erfcx": torch.special.erfcx,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
}


def cannot_interpret(what: str) -> Callable[..., Any]:
    def refuse(*_: object, **__: object) -> None:
        raise Skip(f"Triton's interpreter has no {what}, so this needs a GPU")

    return refuse


def handle_of(data: Any, dtype: Any) -> Any:
    return triton_part("runtime.interpreter").TensorHandle(data, dtype)


def is_narrow(handle: Any) -> bool:
    """A comparison's result has the dtype of what was compared, and so the data tells."""
    return bool(handle.data.dtype.kind == "u" and handle.dtype.scalar.is_floating())


def narrow_dtype(dtype: Any) -> torch.dtype:
    return NARROW_TYPES.get(dtype.name) or cannot_interpret(dtype.name)()


def widened_handle(handle: Any) -> Any:
    if not is_narrow(handle):
        return handle
    bits = torch.from_numpy(handle.data.copy()).view(narrow_dtype(handle.dtype.scalar))
    return handle_of(bits.float().numpy(), triton_part("language").float32)


def with_answers_kept(stored_as: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The interpreter builds its whole table of numpy's dtypes for each operation."""
    known: dict[str, Any] = {}

    def looked_up(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in known:
            known[name] = stored_as(dtype)
        return known[name]

    return looked_up


def cast_to(data: Any, dtype: Any) -> Any:
    """To the nearest. A GPU saturates in 8 bits."""
    stored = triton_part("runtime.interpreter")._get_np_dtype(dtype)
    if not (dtype.is_floating() and stored.kind == "u"):
        return handle_of(data.astype(stored), dtype)
    values, narrow = torch.from_numpy(data.astype("float32")), narrow_dtype(dtype)
    if narrow.itemsize == 1:
        values = values.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max)
    return handle_of(values.to(narrow).view(getattr(torch, stored.name)).numpy(), dtype)


def on_true_values(operation: Callable[..., Any], count: int) -> Callable[..., Any]:
    """For one that takes so many handles, and gives the last one's dtype."""

    def mended(*args: Any) -> Any:
        found = operation(*map(widened_handle, args[:count]), *args[count:])
        is_number = is_narrow(args[count - 1]) and found.data.dtype.kind == "f"
        return cast_to(found.data, args[count - 1].dtype.scalar) if is_number else found

    return mended


def cast_handle(source: Any, dtype: Any, rounding: Any = None) -> Any:
    if "RTZ" in str(rounding):
        cannot_interpret("rounding toward zero")()
    return cast_to(widened_handle(source).data, dtype.scalar)


def call_libdevice(library: str, path: str, symbol: str, args: Any, dtype: Any, _: bool) -> Any:
    """A symbol such as __nv_fast_expf or __nv_fdiv_rn tells the precision around the name."""
    core = re.sub(r"^__nv_(fast_)?|_rn$|_ieee", "", symbol)
    spellings = core, re.sub("[fd]$", "", core), re.sub("^[fd]|f$", "", core)
    known = (LIBDEVICE[name] for name in spellings if name in LIBDEVICE)
    function = next(known, None) or cannot_interpret(symbol)
    values = (torch.from_numpy(one.data.copy()) for one in args)
    found = function(*(one.double() if one.is_floating_point() else one for one in values))
    return cast_to(found.numpy(), dtype.scalar)


def over_true_values(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """For reductions and scans, whose results have their inputs' dtypes."""

    def mended(input: Any, *args: Any, **kwargs: Any) -> Any:
        language = triton_part("language")
        given = (input,) if isinstance(input, language.tensor) else tuple(input)
        wide = tuple(one.to(language.float32) if is_narrow(one.handle) else one for one in given)
        found = zip(reduce(wide, *args, **kwargs), given, strict=False)
        results = tuple(one.to(old.dtype) if is_narrow(old.handle) else one for one, old in found)
        return results[0] if isinstance(input, language.tensor) else results

    return mended


def hints_for(access: Any) -> list[None]:
    """On caches, after its three handles. Their number changes with Triton's version."""
    return [None] * int(access.__code__.co_argcount - 4)


def checked_accesses(memory: LaunchMemory) -> Attributes:
    numpy, builder = import_module("numpy"), triton_part("runtime.interpreter").interpreter_builder
    usual, flags = type(builder), triton_part("language").int1

    def admit(pointers: Any, mask: Any, writes: bool) -> tuple[Any, Any, Any]:
        width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        lanes = numpy.full(pointers.data.shape, mask.data, bool)
        addresses, refused = memory.admit(pointers.data, lanes, width, writes)
        return handle_of(addresses, pointers.dtype), handle_of(lanes & ~refused, flags), refused

    def load(pointers: Any, mask: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        pointers, mask, refused = admit(pointers, mask, False)
        found = usual.create_masked_load(builder, pointers, mask, other, *args, **kwargs)
        if refused.any() and found.dtype.is_floating():  # On a GPU it could be anything.
            found.data[refused] = cast_to(numpy.array([math.nan]), found.dtype).data
        return found

    def store(pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        pointers, mask, _ = admit(pointers, mask, True)
        return usual.create_masked_store(builder, pointers, value, mask, *args)

    def exchange(pointers: Any, *args: Any) -> Any:
        every = handle_of(numpy.ones(1, bool), flags)
        return usual.create_atomic_cas(builder, admit(pointers, every, True)[0], *args)

    def update(operation: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        pointers, mask, _ = admit(pointers, mask, True)
        if not is_narrow(value):
            return usual.create_atomic_rmw(builder, operation, pointers, value, mask, *args)
        if "FADD" not in str(operation):
            cannot_interpret(f"such atomics in {value.dtype}")()
        before, waiting = numpy.zeros_like(value.data), numpy.flatnonzero(mask.data)
        while len(waiting):  # Lanes with one address take turns.
            firsts = numpy.unique(pointers.data.flat[waiting], return_index=True)[1]
            now = handle_of(numpy.zeros(before.shape, bool), flags)
            now.data.flat[waiting[firsts]], waiting = True, numpy.delete(waiting, firsts)
            old = load(pointers, now, None, *hints_for(usual.create_masked_load))
            store(
                pointers,
                builder.create_fadd(old, value),
                now,
                *hints_for(usual.create_masked_store),
            )
            before[now.data] = old.data[now.data]
        return handle_of(before, value.dtype)

    found = {"masked_load": load, "masked_store": store, "atomic_cas": exchange}
    return {(builder, f"create_{k}"): v for k, v in (found | {"atomic_rmw": update}).items()}


@functools.cache
def kernel_semantic() -> Any:
    builder = triton_part("runtime.interpreter").interpreter_builder
    return triton_part("language.semantic").TritonSemantic(builder)


def as_variable(value: Any) -> Any:
    """The compiler makes a tensor of each number that is assigned."""
    if type(value) is tuple:
        return tuple(map(as_variable, value))
    return kernel_semantic().to_tensor(value, False)


def counting(*bounds: Any, step: Any = None, **hints: object) -> Iterator[Any]:
    """Its variable is a tensor of the bounds' type."""
    given = [as_variable(one) for one in (*bounds[:3], step) if one is not None]
    dtype = functools.reduce(kernel_semantic().integer_promote_impl, (one.dtype for one in given))
    if step is not None and len(bounds) == 1:
        given.insert(0, 0)
    return (kernel_semantic().scalar_constant(number, dtype) for number in range(*given))


def is_block(value: object) -> bool:
    return isinstance(value, triton_part("language").tensor) and bool(value.shape)


def joined_logically(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Python would take a block for true, and so drop one of two masks."""
    found = operands[0]()
    for operand in operands[1:]:
        if not isinstance(found, triton_part("language").tensor):
            found = operand() if bool(found) == is_and else found
        else:
            join = kernel_semantic().logical_and if is_and else kernel_semantic().logical_or
            found = join(found, as_variable(operand()))
    return found


def negated(value: Any) -> Any:
    return kernel_semantic().not_(value) if is_block(value) else not value


def extreme_of(plain: Any, *values: Any, **options: Any) -> Any:
    language = triton_part("language")
    if not any(isinstance(value, language.tensor) for value in values):
        return plain(*values)
    pick = language.minimum if plain is min else language.maximum
    return functools.reduce(functools.partial(pick, **options), values)


def as_compiled(function: Any) -> Any:
    """What the compiler would call. The interpreter misses a builtin under another name."""
    if function is range:
        return counting
    if function is min or function is max:
        return functools.partial(extreme_of, function)
    if getattr(function, "__module__", "") == "triton.language.extra.libdevice":
        real = triton_part("language.extra.cuda.libdevice")
        function = getattr(real, function.__name__, cannot_interpret(function.__name__))
    if isinstance(function, (types.FunctionType, type)):
        function = language_patches()[1].get(function, function)
    if triton_part("language.core").is_builtin(function):
        return functools.partial(function, _semantic=kernel_semantic())
    return function


def through(function: Callable[..., Any], *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"specgen {function.__name__}", ast.Load()), list(args), [])


KERNEL_HELPERS = {
    f"specgen {function.__name__}": function
    for function in (as_variable, as_compiled, joined_logically, negated)
}


class AsCompiled(ast.NodeTransformer):
    """Gives a kernel's Python the meaning that the compiler gives it."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = through(as_variable, self.visit(node.value))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = through(as_compiled, node.func)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return through(negated, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        none = ast.arguments([], [], None, [], [], None, [])
        operands = (ast.Lambda(none, self.visit(value)) for value in node.values)
        return through(joined_logically, ast.Constant(isinstance(node.op, ast.And)), *operands)


def arithmetic_patches(builder: Any) -> Attributes:
    numpy, counts = import_module("numpy"), {"unary_op": 1, "binary_op": 2, "ternary_op": 3}
    counts |= {"create_fma": 3, "create_dot": 3}
    found = {name: on_true_values(getattr(builder, name), n) for name, n in counts.items()}
    found |= dict.fromkeys(("cast_impl", "create_fp_to_fp"), cast_handle)
    found |= {
        "get_bf16": lambda value: cast_to(numpy.array([value]), builder.get_bf16_ty()),
        "create_maxnumf": lambda a, b: builder.binary_op(a, b, numpy.fmax),
        "create_minnumf": lambda a, b: builder.binary_op(a, b, numpy.fmin),
        "create_extern_elementwise": call_libdevice,
        "create_inline_asm": cannot_interpret("inline assembly"),
        # It would repeat each sum of integers for an assertion that it never makes.
        "options": replace(builder.options, sanitize_overflow=False),
    }
    return {(builder, name): value for name, value in found.items()}


@functools.cache
def language_patches() -> tuple[Attributes, dict[object, object]]:
    """The interpreter's own and ours, which hold only during a launch; and each by the original."""
    interpreter, language = triton_part("runtime.interpreter"), triton_part("language")
    classes = (one for one in vars(language.core).values() if isinstance(one, type))
    before = {one: dict(vars(one)) for one in (language, language.core, language.math, *classes)}
    interpreter._patch_lang(types.FunctionType(as_variable.__code__, {0: language, 1: language.core}))  # type: ignore[dict-item]
    originals = {
        (holder, name): old.get(name, ABSENT)
        for holder, old in before.items()
        for name, value in vars(holder).items()
        if value is not old.get(name, ABSENT)
    }
    found = replace_attributes(originals)
    for holder in (language, language.core):
        found[holder, "range"] = counting
        for name in ("reduce", "associative_scan"):
            found[holder, name] = over_true_values(found[holder, name])  # type: ignore[arg-type]
    found[language.tensor, "__index__"] = lambda self: int(self.handle.data.item())
    by_original = {old: found[key] for key, old in originals.items() if old is not ABSENT}
    found[interpreter, "_get_np_dtype"] = with_answers_kept(interpreter._get_np_dtype)
    return found | arithmetic_patches(interpreter.interpreter_builder), by_original

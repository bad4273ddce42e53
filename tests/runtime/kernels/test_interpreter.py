"""The interpreter's mended gaps. `make test-compat` runs this file on each supported Triton."""

import math

import pytest
import torch

from specgen.runtime.core.errors import Refusal, Skip
from specgen.runtime.kernels.gaps import LIBDEVICE
from specgen.runtime.kernels.launches import TritonKernels

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")
exp, tanh = tl.exp, libdevice.tanh
BLOCK = tl.constexpr(16)
pytestmark = [pytest.mark.filterwarnings("ignore:.*non-scalar tensor")]


@pytest.fixture(autouse=True)
def kernels():
    (found := TritonKernels()).start()
    found.turn_to("mine", 1)
    yield found
    found.stop()


@triton.jit
def mapped(x, y, out, scalar, f: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, f(tl.load(x + i), tl.load(y + i), scalar))


def apply(f, dtype=torch.float32, scalar=2, result=None):
    x, y = torch.randn(2, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    mapped[(1,)](x, y, out := torch.empty(16, dtype=result or dtype), scalar, f)
    return x, y, out


@triton.jit
def arithmetic(x, y, s):
    return tl.where(x > y, x * y + 0.5, -tl.abs(x - y))


@triton.jit
def summed(x, y, s):
    return x.sum(0) + tl.zeros_like(x)


@triton.jit
def narrowed(x, y, s):
    return x * y


@triton.jit
def with_scalar(x, y, s):
    return x * s.to(tl.float32)


@triton.jit
def looping(x, y, s):
    for k in range(s):
        x += k.to(tl.float32)
    for k in tl.range(1, 7, step=s):
        x += k.to(tl.float32)
    return x


@triton.jit
def aliased(x, y, s):
    return exp(x) + tanh(y) + libdevice.pow(tl.abs(x), 1.5) + tl.extra.cuda.libdevice.log1p(y * y)


@triton.jit
def pythonic(x, y, s):
    return tl.where(x > 0 and y > 0, max(x, y), tl.where(not (x > 0 or y > 0), min(x, y), 0.0))


@triton.jit
def past_nan(x, y, s):
    return tl.maximum(tl.sqrt(x), y)


def pythonic_in_torch(x, y):
    return torch.maximum(x, y) * ((x > 0) & (y > 0)) + torch.minimum(x, y) * ((x <= 0) & (y <= 0))


@pytest.mark.parametrize(
    "f, options, expected",
    [
        (with_scalar, {"scalar": 0.25}, lambda x, y: x / 4),
        (with_scalar, {"scalar": 2**40}, lambda x, y: x * 2**40),
        (looping, {}, lambda x, y: x + 10),
        (aliased, {}, lambda x, y: x.exp() + y.tanh() + x.abs() ** 1.5 + (y * y).log1p()),
        (pythonic, {}, pythonic_in_torch),
        (past_nan, {}, lambda x, y: torch.fmax(x.sqrt(), y)),
        (summed, {"dtype": torch.bfloat16}, lambda x, y: x.sum().expand(16)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_computes_what_a_gpu_does(f, options, expected):
    x, y, out = apply(f, **options)
    torch.testing.assert_close(out, expected(x, y))


def test_bfloat16_arithmetic_rounds_as_torch_does():
    x, y, out = apply(arithmetic, torch.bfloat16)
    assert torch.equal(out, torch.where(x > y, x * y + 0.5, -(x - y).abs()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_casts_round_to_the_nearest(dtype):
    x, y, out = apply(narrowed, result=dtype)
    assert torch.equal(out.float(), (x * y).to(dtype).float())


def test_libdevice_is_found_by_its_symbols():
    from specgen.runtime.kernels.gaps import call_libdevice, handle_of

    def call(symbol, *values):
        given = [handle_of(torch.tensor([v]).numpy(), tl.float32) for v in values]
        return call_libdevice("", "", symbol, given, tl.float32, True).data.item()

    for name in LIBDEVICE.keys() & vars(math).keys() - {"ldexp", "fma"}:
        values = [1.25 if name == "acosh" else 0.75]
        values += (
            [0.5] if name in ("atan2", "copysign", "fmod", "hypot", "nextafter", "pow") else []
        )
        assert call(f"__nv_{name}f", *values) == pytest.approx(1.0 * getattr(math, name)(*values))
    assert (call("__nv_roundf", 2.5), call("__nv_rintf", 2.5)) == (3, 2)
    assert call("__nv_fdiv_rn", 1.0, 4.0) == call("__nv_fast_fdividef", 1.0, 4.0) == 0.25
    with pytest.raises(Skip, match="__nv_fadd_rz"):
        call("__nv_fadd_rz", 1.0, 1.0)


@triton.jit
def product(a, b, total):
    i = tl.arange(0, BLOCK)
    square = i[:, None] * BLOCK + i
    found = tl.dot(tl.load(a + square), tl.load(b + square))
    tl.atomic_add(total + square % BLOCK, found.to(tl.bfloat16))


def test_bfloat16_products_and_atomics():
    a, b = torch.randint(-2, 3, (2, 16, 16)).bfloat16()
    product[(1,)](a, b, total := torch.zeros(16).bfloat16())
    assert torch.equal(total, (a @ b).sum(0))


@triton.jit
def assembled(x, y, s):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


def test_what_it_cannot_do_is_skipped_with_the_line():
    with pytest.raises(Skip, match=r"(?s)inline assembly.*test_interpreter.py:\d+: return tl.inl"):
        apply(assembled)


@triton.jit
def changes_type(x, y, s):
    total = 0
    for _ in range(s):
        total += tl.sum(x)
    return total + y


def test_what_only_the_compiler_refuses_is_an_error_with_the_line():
    with pytest.raises(Refusal, match=r"(?s)kernel mapped.* compile .*total.*: for _ in range"):
        apply(changes_type)


def test_a_size_of_one_is_compiled_as_the_constant_that_it_becomes():
    apply(with_scalar, scalar=2)
    with pytest.raises(Refusal, match="does not compile"):
        apply(with_scalar, scalar=1)


@triton.jit
def copy(x, out, start, n):
    i = start + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i), mask=i < n)


@pytest.mark.parametrize(
    "x, start, told",
    [
        (torch.ones(32)[:13], 0, r"loads up to 3 elements past the end of x \[13\]"),
        (torch.ones(32)[8:], -2, r"loads up to 2 elements before the start of x \[24\]"),
        (torch.ones(4, 8)[:, :5], 0, r"loads at offset 5, between the strides \(8, 1\) of x"),
    ],
)
def test_a_load_is_held_to_its_own_tensor_though_the_storage_goes_on(kernels, x, start, told):
    copy[(1,)](x, torch.ones(32)[8:], start, 8)
    kernels.is_strict = True
    with pytest.raises(Refusal, match=told):
        copy[(1,)](x, torch.ones(32)[8:], start, 8)


def test_memory_outside_a_storage_is_never_touched():
    copy[(1,)](torch.ones(13), out := torch.zeros(16), 0, 16)
    assert out.isnan().tolist() == [False] * 13 + [True] * 3
    with pytest.raises(Refusal, match="stores up to 3 elements past the end of out"):
        copy[(1,)](torch.ones(16), torch.zeros(13), 0, 16)


@triton.autotune([triton.Config({"STEP": k}, w) for k in (1, 2, 3, 4) for w in (2, 4)], key=[])
@triton.jit
def count(out, STEP: tl.constexpr):
    tl.static_assert(STEP < 4)
    tl.store(out, tl.load(out) + STEP)


def test_trials_take_the_configs_in_turn_and_the_first_has_the_run_of_tuning(kernels):
    found = []
    for trial in range(4):
        kernels.turn_to("mine", trial, is_new=True)
        count[(1,)](out := torch.zeros(1))
        found.append(out.item())
    assert found == [3, 2, 3, 1]
    assert kernels.use_by("mine", [])[:3] == ({"count": 1}, True, 4)


def test_triton_is_left_as_it_was(kernels):
    apply(narrowed)
    kernels.stop()
    assert tl.exp is exp
    with pytest.raises(RuntimeError, match="outside of the scope of a kernel"):
        narrowed(1, 2, 3)
    assert type(mapped).run.__module__ == "triton.runtime.jit"

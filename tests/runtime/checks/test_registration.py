import itertools
import json
import subprocess
from pathlib import Path

import pytest
import torch
from torch import Tensor

import specgen as api
from support import write_spec

# torch keeps an operator for the life of the process, so each spec has a namespace of its own.
NAMESPACES = (f"registration{number}" for number in itertools.count())
CODE = """
LIBRARY = torch.library.Library("NS", "FRAGMENT")
fresh = lambda x, *rest, **more: x.new_empty(x.shape)
double = lambda x: (x * 2).contiguous()
unknown = lambda: torch.library.get_ctx().new_dynamic_size()

def op(name, real=double, fake=fresh, schema="(Tensor x) -> Tensor", writes=(), backward=None):
    made = torch.library.custom_op(f"NS::{name}", real, mutates_args=writes, schema=schema)
    if fake:
        made.register_fake(fake)
    if backward:
        made.register_autograd(lambda ctx, g: backward(g))
    return made

def old(name, real=double, fake=fresh, schema="(Tensor x) -> Tensor", key="CPU"):
    LIBRARY.define(name + schema)
    LIBRARY.impl(name, real, key)
    if fake:
        torch.library.register_fake(f"NS::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.NS, name)

def wrapped(inner):
    class Wrapper(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: inner(x))
        backward = staticmethod(lambda ctx, g: g * 2)
    return Wrapper.apply

def picky(x):
    assert x.is_contiguous() and x.shape[1] % 2 == 0
    return x * 2
"""
MANY = "(Tensor[] xs, Tensor? b, int[] dims, *, float by=1.0) -> (Tensor, SymInt)"
WRITES = "(Tensor(a!) x) -> ()"
COMPOSITE = "CompositeImplicitAutograd"


def spec_of(works, **keys):
    """Each work is an expression that makes a function, and optionally a call of it as `f`."""
    code, variants = CODE, {"plain": {"call": "x * 2"}}
    for name, (made, call, *_) in works.items():
        code += f"{name} = {made.replace('(@', f'({name!r}')}\n"
        variants[name] = {"call": (call or "f(x)").replace("f(", f"{name}(")}
    usual = {"params": {"rows": 4, "columns": 4}, "inputs": {"x": ["rows", "columns"]}}
    usual |= {"code": code.replace("NS", next(NAMESPACES)), "variants": variants, "threads": 1}
    return usual | {"checks": {"registration": {"sizes": 4}}} | keys


def faults_in(found):
    return {(r["variant"], r["part"]): r for r in found.results if r["status"] != "pass"}


def assert_each_is_told(found, works):
    faults = faults_in(found)
    assert faults.keys() == {(name, work[2]) for name, work in works.items()}, found.printed
    for name, (_, _, part, told) in works.items():
        assert faults[name, part]["status"] == "fail"
        assert f"::{name}: " in faults[name, part]["reason"]
        assert told in faults[name, part]["reason"]


def test_each_untrue_schema_and_fake_is_told(run):
    works = {
        "square": ("op(@, lambda x: double(x.t()))", "", "fake", "x [5, 7] (rows=5 columns=7)"),
        "strides": ("op(@, fake=torch.empty_like)", "f(x + 1)", "fake", "x transposed in memory"),
        "wide": (
            "op(@, lambda x: double(x).double())",
            "",
            "fake",
            "float32, the real one float64",
        ),
        "absent": ("op(@, fake=None)", "", "fake", "none is registered"),
        "absent_old": ("old(@, fake=None)", "", "fake", "none is registered"),
        "counted": (
            "op(@, lambda x: x[x > 0], lambda x: x.new_empty(16))",
            "",
            "fake",
            "shape [16]",
        ),
        "peeks": ("op(@, fake=lambda x: fresh(x) if x.sum() else x)", "", "fake", "on the values"),
        "itself": ("op(@, fake=lambda x: x)", "", "fake", "shares memory with x in the fake"),
        "raw": (
            f"old(@, lambda x: torch.tensor(x.numpy()), None, key='{COMPOSITE}')",
            "",
            "fake",
            "traced",
        ),
        "inner": ("op('outer', lambda x, f=op(@, fake=None): f(x))", "", "fake", "none is"),
        "late": ("op(@, fake=None)", "f(x) if rows > 4 else x", "fake", "rows=5"),
        "cast": (
            "op(@, lambda x: x.mT @ x)",
            "torch.autocast('cpu')(lambda: f(x))()",
            "fake",
            "bfloat16",
        ),
        "number": (
            f"op(@, lambda xs, b, d, by=1: (double(xs[0]), 2), lambda xs, *_, by=1: (fresh(xs[0]), 1), '{MANY}')",
            "f([x, x], None, [0], by=2.0)",
            "fake",
            "output[1] is 1, the real one 2",
        ),
        "writes": ("op(@, lambda x: double(x.add_(1)))", "", "schema", "it writes to x"),
        "clamps": ("old(@, lambda x: double(x.clamp_(-99, 99)))", "", "schema", "it writes to x"),
        "pokes": (
            "op(@, lambda x: x.numpy().fill(0) or double(x))",
            "",
            "schema",
            "it writes to x",
        ),
    }
    assert_each_is_told(run(json.dumps(spec_of(works))), works)


def test_an_undeclared_alias_is_a_fault_even_where_torch_refuses_it(run):
    works = {
        "same": ("op(@, lambda x: x.contiguous())", ""),
        "sometimes": ("op(@, lambda x: x.t().contiguous(), lambda x: fresh(x.t()))", ""),
        "view": ("old(@, lambda x: x[0])", ""),
        "twins": ("old(@, lambda x: (x + 1,) * 2, None, '(Tensor x) -> (Tensor, Tensor)')", ""),
    }
    found = run(json.dumps(spec_of(works)))
    for name in works:
        assert found.status(name, "registration/schema") == "fail", found.printed
        assert "shares memory with" in found.reason(name, "registration/schema")
    assert found.status("view", "registration/fake") == "inconclusive"


def test_true_registrations_end_in_ok_even_under_strict(run):
    works = {
        "inference": ("op(@)", ""),
        "declared": (f"op(@, lambda x: [x.add_(1), None][1], None, '{WRITES}', ['x'])", ""),
        "view": ("old(@, lambda x: x[0], lambda x: x[0], '(Tensor(a) x) -> Tensor(a)')", ""),
        "counted": (
            "op(@, lambda x: x[x > 0].repeat(2, 1), lambda x: x.new_empty(2, unknown()))",
            "",
        ),
        "follows": ("op(@, torch.sin, torch.empty_like)", ""),
        "refuses": ("op(@, picky, torch.empty_like)", ""),
        "branch": ("op(@)", "torch.cond(x.sum() > 0, lambda x: f(x), lambda x: f(-x), (x,))"),
        "random": ("op(@, lambda x: torch.rand(x.shape))", ""),
        "composite": (f"old(@, lambda x: x.contiguous(), None, key='{COMPOSITE}')", ""),
        "many": (
            f"op(@, lambda xs, b, d, by=1: (double(xs[0]), 2), lambda xs, *_, by=1: (fresh(xs[0]), unknown()), '{MANY}')",
            "f([x, x], b=x[0], dims=[0], by=2.0)",
        ),
    }
    found = run(json.dumps(spec_of(works, grad="inference")), "--strict")
    assert found.code == 0 and found.printed.splitlines()[-1] == f"OK: {2 * len(works)} pass"
    assert found.metric("refuses", "registration/fake", "set_aside") > 0
    assert found.metric("follows", "registration/fake", "set_aside") == 0


def test_autograd_is_checked_where_gradients_are_asked_for(run):
    works = {
        "absent": ("op(@)", "", "autograd", "no autograd formula"),
        "absent_old": ("old(@)", "", "autograd", "no autograd formula"),
        "square": ("op(@, backward=lambda g: g.t())", "", "autograd", "(rows=5 columns=7)"),
        "opaque": (
            "op(@, backward=lambda g: torch.tensor(g.numpy()))",
            "",
            "autograd",
            "be traced",
        ),
        "silent": (
            f"op(@, lambda x: [x.mul_(2), None][1], None, '{WRITES}', ['x'])",
            "(lambda y: f(y) or y)(x + 1)",
            "autograd",
            "autograd is not told",
        ),
        "back": ("op('forth', backward=op(@, fake=None))", "", "fake", "none is registered"),
    }
    right = {
        "formula": ("op(@, backward=op('formula_back'))", ""),
        "by_hand": ("wrapped(op(@))", ""),
        "detached": ("op(@)", "x * f(x).detach()"),
    }
    checks = {"equivalence": {"gradients": True}, "registration": {"sizes": 1}}
    found = run(json.dumps(spec_of(works | right, checks=checks)), "--check", "registration")
    assert_each_is_told(found, works)
    assert {found.status(name, "registration/autograd") for name in right} == {"pass"}


def test_training_asks_for_gradients(run):
    works = {
        "absent": ("op(@)", "f(model(x))", "autograd", "no autograd formula"),
        "back": ("op('forth', backward=op(@, fake=None))", "f(model(x))", "fake", "none is"),
    }
    train = {"loss": "output.sum()", "optimizer": "torch.optim.SGD(model.parameters(), lr=0.1)"}
    spec = spec_of(works, model="nn.Linear(columns, 3)", train=train)
    spec["variants"]["plain"]["call"] = "model(x)"
    assert_each_is_told(run(json.dumps(spec)), works)


def test_a_run_without_a_custom_operator_is_not_proven(run):
    found = run(json.dumps(spec_of({"mine": ("double", "")})))
    assert found.code == 3 and "it calls no custom operator" in found.printed
    assert found.printed.splitlines()[-1].startswith("NOT PROVEN (nothing passed registration")


def test_sizes_keep_to_where_and_assertions_see_the_metrics(run):
    spec = spec_of({"mine": ("op(@, lambda x: double(x[:, :4]))", "")}, where="columns <= 4")
    spec["checks"]["registration"]["assert"] = ["len(custom_operators) == 1", "trials > 4"]
    assert run(json.dumps(spec)).code == 0
    spec = spec_of({"mine": ("op(@)", "")})
    spec["variants"]["plain"]["checks"] = {"registration": {"assert": ["trials > 0"]}}
    assert run(json.dumps(spec)).code == 3


def test_a_fault_under_a_backend_withholds_the_speedup(run):
    spec = spec_of({"mine": ("op(@, fake=torch.empty_like)", ""), "right": ("op(@)", "")})
    spec["variants"]["mine"] |= {"backend": "compile", "options": {"backend": "eager"}}
    spec["checks"] |= {"equivalence": None, "timing": {"repeats": 5}}
    found = run(json.dumps(spec))
    assert found.status("mine", "registration/fake") == "fail"
    assert found.metric("mine", "timing/forward", "speedup") is None
    assert "registration/fake" in found.reason("mine", "timing/forward")
    assert "registration" not in (found.reason("right", "timing/forward") or "")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_live_objects_and_calls_that_python_does_not_make():
    @torch.library.custom_op("live::flip", mutates_args=())
    def flip(x: Tensor) -> Tensor:
        return x.t().clone(memory_format=torch.contiguous_format)

    flip.register_fake(lambda x: x.new_empty(x.shape))
    scripted = torch.jit.CompilationUnit("def f(x):\n    return torch.ops.live.flip(x)\n").f
    usual = torch._ops.OpOverload.__call__
    found = api.check(
        {"plain": torch.t, "mine": lambda x: scripted(x)},
        lambda rows=4, columns=4: torch.randn(rows, columns),
        checks="registration",
    )
    assert "live::flip: the fake's output has shape [5, 7]" in str(found)
    assert torch._ops.OpOverload.__call__ is usual


@pytest.mark.slow
def test_a_repro_shows_the_operator_alone(specgen):
    write_spec(".", json.dumps(spec_of({"mine": ("op(@, fake=torch.empty_like)", "")})))
    done = specgen("repro", "spec.yaml", "-o", "shown.py")
    assert done.exit_code == 0, done.output
    assert "x transposed in memory" in Path("shown.py").read_text()


@pytest.mark.slow
def test_fbgemm_passes(run):
    pytest.importorskip("fbgemm_gpu")
    found = run("""
        params: {bags: 6}
        imports: [import fbgemm_gpu]
        inputs: {lengths: {shape: [bags], dtype: int64, range: [1, 4]}, x: "torch.randn(int(lengths.sum()), 3)"}
        call: torch.ops.fbgemm.jagged_to_padded_dense(x, [torch.ops.fbgemm.asynchronous_complete_cumsum(lengths)], [3])
        checks: {registration: {gradients: true, sizes: 2}}
    """)
    assert found.code == 0, found.printed
    names = found.results[0]["metrics"]["custom_operators"]
    assert "fbgemm::jagged_to_padded_dense_backward" in names


TRITON = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < count) * 2, mask=at < count)

def define(name, make):
    @torch.library.triton_op(f"kernels::{name}", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        y = make(x := x.contiguous())
        torch.library.wrap_triton(kernel)[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), 64)
        return y
    return twice

right = define("right", torch.empty_like)
wrong = define("wrong", lambda x: x)
"""
CPP = r"""
#include <ATen/core/Tensor.h>
#include <torch/library.h>
at::Tensor twice(const at::Tensor& x) {
  TORCH_CHECK(x.is_contiguous());
  auto y = x.new_empty(x.sizes());
  for (int64_t i = 0; i < x.numel(); i++) y.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i];
  return y;
}
at::Tensor spoils(const at::Tensor& x) { auto y = twice(x); x.data_ptr<float>()[0] = 0; return y; }
at::Tensor fake(const at::Tensor& x) { return x.new_empty_symint(x.sym_sizes()); }
TORCH_LIBRARY(kernels, m) {
  m.def("right(Tensor x) -> Tensor");
  m.def("wrong(Tensor x) -> Tensor");
  m.def("catch_all", &twice);
}
TORCH_LIBRARY_IMPL(kernels, CPU, m) { m.impl("right", &twice); m.impl("wrong", &spoils); }
TORCH_LIBRARY_IMPL(kernels, Meta, m) { m.impl("right", &fake); m.impl("wrong", &fake); }
"""


def faults_of_kernels(run_suite, names, **keys):
    spec = {"params": {"n": 4}, "inputs": {"x": ["n", 3]}, "checks": {"registration": {"sizes": 2}}}
    spec["variants"] = {name: {"call": f"torch.ops.kernels.{name}(x)"} for name in names}
    write_spec("specs", json.dumps(spec | keys))
    found = run_suite()
    assert found.status("right", "registration/fake") == "pass", found.printed
    return {key for key, result in faults_in(found).items() if result["status"] == "fail"}


@pytest.mark.slow
@pytest.mark.real_start
@pytest.mark.exhaustive
def test_a_triton_op_under_the_interpreter(run_suite):
    pytest.importorskip("triton")
    write_spec("specs", TRITON, "kernels.py")
    keys = {"path": ["."], "imports": ["import kernels"]}
    assert faults_of_kernels(run_suite, ["right", "wrong"], **keys) == {("wrong", "schema")}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_compiled_operators(run_suite, tmp_path):
    home = Path(torch.__file__).parent
    command = ["g++", "-std=c++20", "-shared", "-fPIC", "-xc++", "-", "-o", "kernels.so"]
    command += [f"-I{home}/include", f"-L{home}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(command, input=CPP, text=True, check=True)
    code = f"torch.ops.load_library({str(tmp_path / 'kernels.so')!r})"
    faults = faults_of_kernels(run_suite, ["right", "wrong", "catch_all"], code=code)
    assert faults == {("wrong", "schema"), ("catch_all", "fake")}


def test_a_fake_that_is_wrong_only_for_whole_blocks_is_found(run):
    done = run("""
        params: {n: 8}
        code: |
          @torch.library.custom_op("blocks::count", mutates_args=())
          def scales(x: torch.Tensor) -> torch.Tensor:
              return x.new_ones(-(-len(x) // 128))

          scales.register_fake(lambda x: x.new_empty(len(x) // 128 + 1))
        inputs: {x: [n]}
        call: scales(x)
        checks: {registration: }
        """)
    assert "n=128" in done.reason("eager", "registration/fake")

"""Every kind of tensor, through every check."""

import json

import pytest

from support import QUICK

# How to make `x` from a dense `d`, work on it, and the same work done wrongly.
SCALED = "x * 2", "x * 3"
KINDS = {
    "strided view": ("d.t()[1:, ::2]", *SCALED),
    "expanded": ("d[:1].expand(8, 8)", *SCALED),
    "no dimension": ("d.sum()", *SCALED),
    "complex": ("torch.complex(d, d.t())", *SCALED),
    "conjugate": ("torch.complex(d, d.t()).conj()", "x * 2", "x.conj() * 2"),
    "negated": ("torch.complex(d, d.t()).conj().imag", "x * 2", "x * -2"),
    "sparse coo": ("d.relu().to_sparse()", *SCALED),
    "uncoalesced": ("torch.sparse_coo_tensor([[0, 0, 5]], d[:3], (8, 8))", *SCALED),
    "sparse csr": ("d.relu().to_sparse_csr()", *SCALED),
    "sparse csc": ("d.relu().to_sparse_csc()", *SCALED),
    "sparse bsr": ("d.relu().to_sparse_bsr((2, 2))", *SCALED),
    "nested": ("torch.nested.nested_tensor([d[:3], d[3:]])", *SCALED),
    "jagged": ("torch.nested.nested_tensor([d[:3], d[3:]], layout=torch.jagged)", *SCALED),
    "mkldnn": ("d.to_mkldnn()", "x.relu()", "x.sigmoid()"),
    "bool": ("d > 0", "x.clone()", "~x"),
    "uint16": ("(d * 100).abs().to(torch.uint16)", "x.clone()", "x.t().clone()"),
    "quantised": ("torch.quantize_per_tensor(d, 0.05, 0, torch.qint8)", "x.relu()", "x.clone()"),
    "float8": ("d.to(torch.float8_e4m3fn)", "x.clone()", "(x.float() * 1.2).to(x.dtype)"),
    "float8 scale": (
        "d.exp().to(torch.float8_e8m0fnu)",
        "x.clone()",
        "(x.float() * 2).to(x.dtype)",
    ),
    "float4": (
        "(d * 40).abs().byte().view(torch.float4_e2m1fn_x2)",
        "x.view(torch.uint8).clone().view(x.dtype)",
        "(x.view(torch.uint8) + 1).view(x.dtype)",
    ),
}
NO_GRADIENT = {"bool", "uint16", "quantised", "float8", "float8 scale", "float4"}
# torch itself has no backward for this work on these.
NO_GRADIENT |= {"sparse bsr", "sparse csc", "mkldnn"}


def spec_of(kind, checks):
    made, right, wrong = KINDS[kind]
    variants = {"a": {"call": right}, "same": {"call": f"({right})"}, "wrong": {"call": wrong}}
    top = {"let": {"n": 8}, "inputs": {"x": f"(lambda d: {made})(torch.randn(n, n))"}}
    return json.dumps(top | {"variants": variants, "checks": checks})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_each_check_takes_it(run, kind):
    checks = dict.fromkeys(["equivalence", "timing", "memory", "profile", "operators"])
    done = run(spec_of(kind, checks), "--repeats", 3)
    assert [r["status"] for r in done.results if r["variant"] == "same"] == ["pass"] * 5
    assert done.status("wrong") == "fail"
    assert done.metric("wrong", "timing/forward", "speedup") is None


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in NO_GRADIENT])
@pytest.mark.sampled
def test_backward_starts_from_it(run, kind):
    done = run(spec_of(kind, {"equivalence": None, "timing": {"phases": ["backward"]}}), *QUICK)
    assert done.status("same", "equivalence/gradients") == "pass"
    assert done.status("same", "timing/backward") == "pass"
    assert done.status("wrong", "equivalence/gradients") == "fail"


def test_a_huge_sparse_tensor_stays_sparse(run):
    done = run("""
        inputs: {x: "torch.sparse_coo_tensor([[0, 7], [3, 9]], torch.randn(2), (10**6, 10**6))"}
        variants: {a: {call: x * 2}, same: {call: x + x}, moved: {call: x.t() * 2}}
        checks: {equivalence: }
        """)
    assert (done.status("same"), done.status("moved")) == ("pass", "fail")


def test_a_write_through_a_conjugate_view_reaches_its_base(run):
    done = run("""
        inputs: {z: {shape: [4], dtype: complex64}, c: z.conj()}
        variants:
          a: {call: "(c.mul_(2), z.clone())[1]"}
          same: {call: "(c.add_(c.clone()), z.clone())[1]"}
          apart: {call: "(c.clone().mul_(2), z.clone())[1]"}
        checks: {equivalence: }
        """)
    assert (done.status("same"), done.status("apart")) == ("pass", "fail")


def test_dtype_casts_complex_tensors(run):
    done = run("""
        dtype: float64
        inputs: {z: "torch.randn(4, dtype=torch.cfloat)"}
        call: z * 2
        checks: {equivalence: {assert: [output.dtype == torch.cdouble]}}
        """)
    assert done.status("eager") == "pass"


def test_a_quantised_dtype_is_compared(run):
    done = run("""
        inputs: {x: {shape: [32], range: [0, 1]}}
        variants:
          a: {call: "torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)"}
          b: {call: "torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)"}
        checks: {equivalence: }
        """)
    assert "dtype torch.quint8" in done.reason("b")


def test_what_the_harness_cannot_do_is_not_the_variants_error(run):
    done = run("""
        inputs: {lock: "__import__('threading').Lock()", x: [4]}
        variants: {a: {call: "x, lock.locked()"}, b: {call: "x + 0, lock.locked()"}}
        checks: {equivalence: }
        """)
    assert done.status("b") == "inconclusive" and "specgen could not copy" in done.reason("b")
    assert done.code == 3

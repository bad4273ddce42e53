"""`stress/bounds` on the planted faults. tests/benchmarks/memory_accuracy.py adds all of stress."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from memory_faults import FAULTS, IN_CPP, IN_TRITON, build_library
from support import Run, build_script, read_results

BY_NAME = {fault.name: fault for fault in FAULTS}
BOUNDS = {"stress": {"parts": ["bounds"], "trials": 6}}
IN_OPERATOR = BY_NAME["operator_rounds_its_output_down"]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("it needs g++")
    return build_library(tmp_path_factory.mktemp("native"))


def check_bounds(run, fault, library=None):
    done = run(fault.spec(library, BOUNDS), "--check", "stress")
    assert done.status("right", "stress/bounds") == "pass"
    assert done.status("wrong", "stress/bounds") == "fail"
    assert fault.is_named_in(done.reason("wrong", "stress/bounds"))


@pytest.mark.one_in(10)
@pytest.mark.parametrize("fault", IN_TRITON[::-1], ids=lambda fault: fault.name)
def test_a_fault_in_triton_is_named(run, fault):
    pytest.importorskip("triton")
    check_bounds(run, fault)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "fault", [one for one in IN_CPP if one is not IN_OPERATOR], ids=lambda fault: fault.name
)
def test_a_fault_in_cpp_is_named(run, library, fault):
    check_bounds(run, fault, library)


def test_what_an_operator_allocates_in_cpp_is_guarded_even_if_it_is_empty(run, library):
    done = run(IN_OPERATOR.spec(library, BOUNDS), "--check", "stress")
    assert done.status("right", "stress/bounds") == "pass"
    assert "past the end of the tensor [0] from empty" in done.reason("wrong", "stress/bounds")


def run_alone(folder, text):
    command = [sys.executable, build_script(folder, text), "--json", "r.json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return Run(done.returncode, done.stdout + done.stderr, read_results(folder / "r.json"))


def test_no_other_check_calls_a_variant_that_writes_out_of_bounds(library, tmp_path):
    checks = BOUNDS | {"timing": {"repeats": 3}}
    done = run_alone(tmp_path, BY_NAME["vector_store_has_no_tail"].spec(library, checks))
    assert (done.code, done.status("wrong", "stress/bounds")) == (1, "fail")
    assert done.status("right") == "pass"
    for where in ("equivalence/output", "timing/forward"):
        assert "could crash the run" in done.reason("wrong", where)


@pytest.mark.parametrize("is_hidden", [True, False], ids=["behind another fault", "found first"])
def test_a_write_at_another_size_keeps_it_from_the_other_parts(library, tmp_path, is_hidden):
    """With more rows than columns, the same stride only leaves some elements unwritten."""
    fault = BY_NAME["transposes_with_the_wrong_stride"]
    fault = replace(fault, params={"rows": 17, "columns": 16}) if is_hidden else fault
    done = run_alone(tmp_path, fault.spec(library, {"stress": {}}, ["wrong"]))
    assert ("never wrote" if is_hidden else "it writes") in done.reason("wrong", "stress/bounds")
    assert "could crash the run" in done.reason("wrong", "stress/sizes")


@pytest.mark.one_in(1)
@pytest.mark.parametrize(
    "call", ["torch.add(x, x, out=x.new_empty(0))", "x.new_empty(1).resize_(8).copy_(x + x)"]
)
def test_a_guarded_tensor_may_still_grow(run, call):
    done = run(f"""
        inputs: {{x: [8]}}
        variants: {{torch: {{call: x + x}}, grown: {{call: "{call}"}}}}
        checks: {{stress: {{parts: [bounds]}}}}
        """)
    assert done.status("grown", "stress/bounds") == "pass"

"""What a run says of Triton kernels on a machine with no GPU."""

import subprocess
import sys
import textwrap

import pytest
import torch

import specgen
from support import QUICK, build_script, write_spec

pytest.importorskip("triton")

DOUBLE = """
imports: [import triton, import triton.language as tl]
code: |
  {decorator}
  @triton.jit
  def double(x, out, n, BLOCK: tl.constexpr = 32):
      i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
      tl.store(out + i, tl.load(x + i, mask=i < n) * {factor}, mask=i < n)

  def run(x, falls_back=False):
      if falls_back:
          return x * 2
      x = x.contiguous()
      out = torch.empty_like(x)
      double[lambda given: (triton.cdiv(x.numel(), given["BLOCK"]),)](x, out, x.numel())
      return out
params: {{n: 64}}
inputs: {{x: [n]}}
variants:
  torch: {{call: x * 2}}
  {variants}
checks: {{{checks}}}
"""
TUNED = "@triton.autotune([triton.Config({'BLOCK': n}) for n in (16, 32, 64, 128)], key=[])"


def spec(variants="mine: {call: run(x)}", checks="equivalence: ", decorator="", factor="2"):
    return DOUBLE.format(variants=variants, checks=checks, decorator=decorator, factor=factor)


def test_a_pass_says_that_it_was_interpreted_and_gets_no_speed_up(run):
    mine = "mine: {call: run(x), checks: {equivalence: {assert: [launches == 1]}}}"
    done = run(spec(mine, "equivalence: , timing: "), *QUICK)
    assert done.one("mine", "equivalence/output")["settings"]["kernels"] == "interpreted"
    assert done.status("mine") == "pass"
    assert done.one("mine", "timing/forward")["metrics"] == {}
    assert "interpreted" in done.reason("mine", "timing/forward")
    assert done.printed.splitlines()[-1].startswith("NOT PROVEN (mine timing/forward")


@pytest.mark.parametrize("call", ["'run(x, True)'", "x + x"], ids=["falls back", "never named"])
def test_a_kernel_that_is_never_launched_is_not_proven(run, call):
    done = run(spec(f"mine: {{call: {call}}}", factor="3"))
    assert done.code == 3
    assert "launch of the kernel double" in done.printed.splitlines()[-1]


def test_a_fallback_may_stand_beside_the_kernel(run):
    done = run(spec("plain: {call: 'run(x, True)'}\n  mine: {call: run(x)}"))
    assert (done.code, done.printed.splitlines()[-1]) == (0, "OK: 2 pass")
    assert done.metric("plain", "equivalence/output", "launches") == 0


def test_a_fallback_in_an_imported_module_is_not_proven(run, tmp_path):
    code = textwrap.dedent(spec().partition("code: |\n")[2].partition("params")[0])
    head = "import torch, triton\nimport triton.language as tl\n"
    (tmp_path / "falling.py").write_text(head + code)
    done = run("""
        imports: [import falling]
        inputs: {x: [8]}
        variants: {torch: {call: x * 2}, mine: {call: "falling.run(x, True)"}}
        checks: {equivalence: }
        """)
    assert done.code == 3 and "kernel double" in done.printed.splitlines()[-1]


def test_each_config_is_checked_whatever_the_trials(run):
    checks = "equivalence: {trials: 1}"
    done = run(spec(checks=checks, decorator=TUNED, factor="(2 if BLOCK < 128 else 3)"))
    assert done.status("mine") == "fail"
    assert "the kernel double, with BLOCK=128" in done.reason("mine")


def test_explain_names_the_kernel_and_its_line(run):
    text = spec("mine: {call: run(x.sin()).exp()}", "equivalence: , explain: ", factor="3")
    done = run(text.replace("{call: x * 2}", "{call: (x.sin() * 2).exp()}"))
    assert done.metric("mine", "explain/difference", "line").startswith("def double(")
    assert "spec.yaml:5: def double(" in done.printed and "site-packages" not in done.printed


def test_a_variants_kernels_call_its_own_helpers(run):
    own = """mine:
    call: own(x)
    code: |
      @triton.jit
      def twice(v):
          return v * 2

      @triton.jit
      def kernel(x, out):
          tl.store(out + tl.arange(0, 64), twice(tl.load(x + tl.arange(0, 64))))

      def own(x):
          kernel[(1,)](x, out := torch.empty_like(x))
          return out"""
    assert run(spec(own)).printed.splitlines()[-1] == "OK: 1 pass"


@pytest.mark.skipif(torch.cuda.is_available(), reason="the code is right where there is a GPU")
@pytest.mark.parametrize("call", ["run(x.cuda())", "triton.runtime.driver.active"])
def test_code_that_asks_for_a_gpu_gets_a_hint(run, call):
    done = run(spec(f"mine: {{call: {call}}}"))
    assert done.code == 1 and "take its device from its inputs" in done.reason("mine")


@pytest.mark.slow
@pytest.mark.real_start
def test_tritons_own_variable_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = build_script(tmp_path, spec(factor="(2 + tl.zeros([2], tl.int32).sum())"))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "OK: 1 pass"


@pytest.mark.slow
def test_it_works_on_live_functions(tmp_path, monkeypatch):
    code = textwrap.dedent(spec(factor="3").partition("code: |\n")[2].partition("params")[0])
    write_spec(tmp_path, "import torch, triton\nimport triton.language as tl\n" + code, "live.py")
    monkeypatch.syspath_prepend(tmp_path)
    import live

    found = specgen.check({"torch": lambda x: x * 2, "mine": live.run}, (torch.randn(40),))
    assert not found.ok and found.exit_code == 1


def test_a_backward_that_falls_back_is_not_proven(run):
    own = """mine:
    call: Doubled.apply(x)
    code: |
      class Doubled(torch.autograd.Function):
          forward = staticmethod(lambda context, x: run(x))
          backward = staticmethod(lambda context, gradient: run(gradient, %s))"""
    codes = [run(spec(own % way, "equivalence: {gradients: true}")).code for way in (True, False)]
    assert codes == [3, 0]


@pytest.mark.slow
def test_each_config_meets_several_blocks_however_few_the_trials(run):
    text = spec(checks="stress: {parts: [sizes], trials: 1}", decorator=TUNED)
    text = text.replace('given["BLOCK"]', 'max(32, given["BLOCK"])').replace("n: 64", "n: 8")
    assert "with BLOCK=16" in run(text).reason("mine", "stress/sizes")


@pytest.mark.slow
def test_under_a_compiler_the_launch_is_still_interpreted(run):
    done = run(spec("mine: {call: run(x), backend: compile, options: {backend: eager}}", factor=3))
    assert done.status("mine") == "fail" and "kernels=interpreted" in done.printed

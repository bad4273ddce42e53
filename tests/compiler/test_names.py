"""The user's names win: none may collide with the harness, nor a file with a module."""

import ast
import subprocess
import sys

import black
import pytest

from specgen.compiler.emitting.fragments import closure, fragment_texts, read_fragment
from specgen.compiler.emitting.link import HANDS_OFF
from specgen.compiler.emitting.render import MARKER
from support import QUICK, ROOT, build_script

FRAGMENTS = list(fragment_texts())
WORK = """
inputs: {x: [4, 4]}
variants:
  main: {model: "nn.Linear(4, 4)"}
  b: {model: "nn.Linear(4, 4)", inputs: {x: x + 0}, known_failures: [{when: false, reason: r}]}
checks:
  equivalence: {assert: [max_error == 0]}
  timing: {phases: [forward, backward], flops: auto}
"""


@pytest.mark.slow
def test_code_may_define_every_name_that_the_harness_uses(run, tmp_path):
    names = {name for f in closure(FRAGMENTS) for name in f.defines | f.uses}
    names = sorted(
        name
        for name in names | {"scenario", "HERE", "LOAD_ERROR", "call_model"}
        if name not in ("torch", "nn") and "__" not in name
    )
    done = run("code: |\n" + "".join(f"  {name} = None\n" for name in names) + WORK, *QUICK)
    assert {r["status"] for r in done.results} == {"pass"}
    scenario, harness = (tmp_path / "generated/spec.py").read_text().split(f"\n\n{MARKER}\n")
    for text, width in ((scenario, 88), (harness.removeprefix(HANDS_OFF).lstrip(), 100)):
        assert black.format_str(text, mode=black.Mode({black.TargetVersion.PY310}, width)) == text


@pytest.mark.slow
def test_params_inputs_and_variants_may_take_any_name(run):
    done = run("""
        imports: [import time, "from torch import max, relu"]
        params: {range: 2, nn: 3, layer: 4, json: 5, dtype: text, device: 6}
        inputs: {F: [layer], input: F * nn}
        model: [{repeat: range, layers: ["torch.nn.Linear(layer, layer)"]}]
        variants:
          relu: {call: relu(model(input))}
          "2 × if": {call: "max(model(input), F * 0)"}
          class: {call: "model(input).relu() * (dtype == 'text') * (device == 6)"}
          7: {call: "(y := model(input)) * (y > 0)  # by hand"}
        checks: {equivalence: }
        """)
    assert [(r["variant"], r["status"]) for r in done.results] == [
        ("2 × if", "pass"),
        ("class", "pass"),
        ("7", "pass"),
    ]


@pytest.mark.real_start
@pytest.mark.slow
def test_a_script_may_be_named_like_a_module(tmp_path):
    spec = "imports: [import helper]\ncall: helper.VALUE\nchecks: {equivalence: }"
    for name in ("random", "profile", "torch", "json"):
        script = build_script(tmp_path, spec, name)
    (script.parent / "helper.py").write_text("VALUE = 1")
    done = subprocess.run(
        [sys.executable, "random.py"], cwd=script.parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_script_named_like_the_absent_package_that_it_imports(tmp_path):
    script = build_script(
        tmp_path, "imports: [import gadget]\ncall: gadget.f()\nchecks: {timing: }", "gadget"
    )
    done = subprocess.run(
        [sys.executable, script.name], cwd=script.parent, capture_output=True, text=True
    )
    assert (done.returncode, "gadget is not installed" in done.stdout) == (3, True)


def test_fragments_can_share_one_namespace():
    meanings = {}
    for name in FRAGMENTS:
        fragment = read_fragment(name)
        assert fragment.body.isascii()
        calls = {
            n.func.id
            for n in ast.walk(ast.parse(fragment.body))
            if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)
        }
        assert not calls & {"eval", "exec"}
        for bound, meaning in [*fragment.imports, *((d, name) for d in fragment.defines)]:
            assert meanings.setdefault(bound, meaning) == meaning, bound


def test_what_every_script_holds_imports_nothing_optional():
    always = "core", "values", "script"
    needs = {
        need for name in FRAGMENTS if name.startswith(always) for need in read_fragment(name).needs
    }
    assert {need.partition(".")[0] for need in needs} == set(always)


def test_templates_are_jinja_alone():
    assert {path.suffix for path in (ROOT / "templates").iterdir()} == {".j2"}

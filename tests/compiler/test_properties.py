import ast
import json
import os
import tempfile
from pathlib import Path

import black
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from specgen.compiler.api import compile_spec
from specgen.compiler.emitting.link import shared_harness
from specgen.compiler.emitting.literals import docstring
from specgen.compiler.emitting.render import MARKER
from specgen.compiler.errors import SpecError
from specgen.compiler.reading.load import load
from specgen.runtime.checks.timing.check import Timing
from specgen.runtime.core.scenario import Scenario, Variant
from specgen.runtime.extras.known_failures import KnownFailures
from support import QUICK, run_script, write_spec

FEWER = int(os.environ.get("FEWER_EXAMPLES", 1))  # `make test` divides them by this.
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100 // FEWER)
texts = st.text() | st.lists(
    st.sampled_from([*"\"'\\\n\r\t {}%#a", '"""', "{{", MARKER, "# /// script"])
).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts
data = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(texts | st.integers(), inner, max_size=3),
    max_leaves=8,
)


def to_yaml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"? {to_yaml(k)} : {to_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_yaml, value)) + "]"
    if isinstance(value, str):
        return '"' + "".join(c if c.isalnum() else f"\\U{ord(c):08x}" for c in value) + '"'
    return json.dumps(value).replace("Infinity", ".inf").replace("NaN", ".nan")


def compiled(spec):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(to_yaml(spec), "utf-8")
        return compile_spec(Path(folder, "spec.yaml"))


@seeded
@given(texts, data, texts.filter(bool), texts)
@pytest.mark.slow
def test_any_text_or_number_arrives_unchanged(description, value, reason, name):
    variants = {f"v{name}": {"known_failures": [{"reason": reason}]}}
    spec = {"description": description, "params": {"p": value}, "sweep": {"s": [value]}}
    script = compiled(spec | {"call": "p", "variants": variants, "checks": {"timing": None}})
    classes = Scenario, Variant, Timing, KnownFailures
    names = {"__file__": "script.py", "__doc__": None} | {kind.__name__: kind for kind in classes}
    exec(script.rpartition(MARKER)[0], names)
    scenario = names["scenario"]()
    assert names["torch"] is torch
    assert repr([scenario.params["p"], *scenario.sweep[0]["s"]]) == repr([value, value])
    assert scenario.description == description
    assert scenario.variants[f"v{name}"].known_failures.entries == [{"reason": reason}]


@pytest.mark.slow
@settings(seeded, max_examples=1500 // FEWER)
@given(texts.filter(bool))
def test_black_leaves_a_description_as_it_is(text):
    module = ast.parse(black.format_str(docstring(text) + "\nx = 1\n", mode=black.Mode()))
    assert module.body[0].value.value == text


def optional(**entries):
    return st.fixed_dictionaries({}, optional=entries)


def one_of(*values):
    return st.sampled_from(values)


sizes = one_of(1, 3.0, "n", "n + 1  # more", "(n\n+ 1)")
expressions = one_of(
    "n", "n, n", "lambda v: v", "[i for i in range(n)]", "(k := n)", "'''a\n b'''", "F.relu\n# why"
)
shapes = st.lists(sizes, max_size=3)
inputs = (
    shapes
    | expressions
    | st.floats()
    | st.fixed_dictionaries(
        {"shape": shapes | st.just("(n, n)")},
        optional={
            "fill": one_of("ones", "arange", "uniform", 2, "n"),
            "dtype": one_of("float16", "float8_e5m2"),
            "requires_grad": one_of(True, "n > 1"),
        },
    )
)
layers = st.recursive(
    expressions.filter(lambda text: ":=" not in text),
    lambda inner: st.fixed_dictionaries(
        {"repeat": sizes, "layers": st.lists(inner, min_size=1, max_size=2)}
    ),
    max_leaves=3,
)
models = expressions | st.lists(layers, min_size=1, max_size=2)
shared = {
    "dtype": one_of("bfloat16", None),
    "threads": sizes,
    "context": st.lists(expressions, max_size=2),
    "imports": st.lists(
        one_of("import json", "import time as main", "from a.b import c"), max_size=2
    ),
    "code": one_of(
        "", "# a note", "def walk():\n\treturn '''\n x'''", "class Result: pass", "max = 1"
    ),
    "call": expressions,
}
variants = optional(
    model=models,
    output=st.just("output[0]"),
    inputs=optional(x=expressions, extra=expressions),
    **shared,
)
specs = st.builds(
    dict.__or__,
    st.fixed_dictionaries(
        {
            "params": st.just({"n": 1}),
            "model": models,
            "checks": one_of({"timing": {"budget": "n"}}, {"equivalence": {"assert": ["n > 0"]}}),
        }
    ),
    optional(
        inputs=st.dictionaries(one_of("x", "time", "input"), inputs),
        let=optional(m=expressions),
        where=expressions,
        variants=st.dictionaries(one_of("a", "main", "if", "é 1"), variants, min_size=1),
        **shared,
    ),
)


@pytest.mark.slow
@seeded
@given(specs)
def test_any_valid_spec_gives_a_script_that_compiles(spec):
    for variant in spec.get("variants", {}).values():
        if variant.keys() & {"model", "inputs"}:
            variant["call"] = f"model({', '.join(variant.get('inputs', ()))})"
    assert compile(compiled(spec), "script.py", "exec").co_names


works = one_of("model(x)", "model(x).sin() * n", "(model(x), {'y': x + m})", "model(x.mul_(2))")
runnable = st.fixed_dictionaries(
    {
        "harness": one_of("inline", "shared"),
        "params": st.just({"n": 3}),
        "let": one_of({"m": "n + 1"}, {"m": "torch.rand(n)"}),
        "inputs": one_of(
            {"x": [2, "n"]},
            {"x": {"shape": ["n", 2, 2, "n"], "range": [-1, 1]}},
            {"base": [4, "2 * n"], "x": "base[1:, ::2]"},
        ),
        "model": one_of(
            "nn.Linear(n, n)", [{"repeat": 2, "layers": ["nn.Linear(n, n)", "nn.Tanh()"]}]
        ),
        "call": works,
        "checks": st.fixed_dictionaries(
            {"equivalence": optional(trials=one_of(1, "n"), strides=st.booleans())},
            optional={"timing": one_of(None, {"items": "n"}), "memory": st.none()},
        ),
    },
    optional={
        "dtype": one_of("float64", "bfloat16"),
        "memory_format": one_of("contiguous", "channels_last"),
        "mode": one_of("train"),
        "grad": one_of("inference"),
        "threads": one_of(1, "n - 2"),
        "imports": st.lists(one_of("import json", "import time as main"), max_size=2),
        "code": one_of("# a note", "class Timing: pass", "max = Variant = 1"),
    },
)


@pytest.mark.slow
@settings(seeded, max_examples=40 // FEWER)
@given(runnable)
def test_any_script_passes_a_twin_and_fails_other_weights(spec):
    spec["variants"] = {
        "plain": None,
        "twin": {"model": "nn.Sequential(model)"},
        "wrong": {"model": "nn.Sequential(model, nn.Softsign())"},
    }
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "spec.py")
        script.write_text(compiled(spec), "utf-8")
        Path(folder, "_harness.py").write_text(shared_harness(), "utf-8")
        done = run_script(script, *QUICK, folder=folder)
    assert {r["status"] for r in done.results if r["variant"] != "wrong"} == {"pass"}
    assert (done.code, done.status("wrong")) == (1, "fail")


def paths_in(value, path=()):
    yield path
    held = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value) if isinstance(value, list) else ()
    )
    for key, item in held:
        yield from paths_in(item, (*path, key))


@pytest.mark.slow
@settings(seeded, max_examples=300 // FEWER)
@given(st.sampled_from(sorted(Path(__file__).parents[2].glob("specs/**/*.yaml"))), data, st.data())
def test_any_value_in_any_place_gives_a_script_or_a_spec_error(example, value, choose):
    spec = holder = load(example).root.data()
    for own in [spec, *(v for v in spec.get("variants", {}).values() if v and "include" in v)]:
        own["include"] = [str(example.parent / name) for name in own.get("include", [])]
    *steps, last = choose.draw(st.sampled_from(list(paths_in(spec))[1:]))
    for step in steps:
        holder = holder[step]
    holder[last] = value
    try:
        assert compile(compiled(spec), "script.py", "exec").co_names
    except SpecError as error:
        assert "spec.yaml:1:" in str(error)


def test_scalars_follow_yaml_1_2_and_merge_keys_work(tmp_path):
    text = "a: &a {p: [1e-3, on, no, 2:4, 010, 0x1f, 2026-01-01, ~, True], q: 1}\nb: {q: 2, <<: *a}"
    assert load(write_spec(tmp_path, text)).root.data()["b"] == {
        "p": [0.001, "on", "no", "2:4", 10, 31, "2026-01-01", None, True],
        "q": 2,
    }

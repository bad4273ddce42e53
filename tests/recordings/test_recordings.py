"""`specgen record`, and `run --against FILE`."""

import io
import json
import pickle
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest
from small_gpt import FAULTS, FILES, HARMLESS, changed

from support import COMMAND, ROOT, wait_for, write_spec

pytestmark = pytest.mark.slow

RECORD = [*COMMAND[:-1], "record"]
SPEC = """
params: {n: 8}
inputs: {x: [4, n]}
model: nn.Linear(n, n)
call: model(x).softmax(-1)
threads: 1
checks: {equivalence: }
"""
OLD_TORCH = ROOT / ".compat/2.8.0/bin/python"


def record(*flags, spec="specs/spec.yaml"):
    done = subprocess.run(
        [*RECORD, spec, "-o", "past", *map(str, flags)], capture_output=True, text=True
    )
    print(done.stdout, done.stderr)
    return done


@pytest.fixture
def judge(run_suite):
    """Records one spec, and holds another against that."""

    def run(then, now, *flags, recorded=()):
        write_spec("specs", then)
        assert record(*recorded).returncode == 0
        write_spec("specs", now)
        return run_suite("--against", "past", *flags)

    return run


def statuses(done):
    return {(r["variant"], r["part"]): r["status"] for r in done.results if "against" in r}


def write(files):
    for name, text in files.items():
        write_spec(".", text, name)


@pytest.mark.exhaustive
def test_a_model_is_judged_with_none_of_the_code_that_was_recorded(run_suite):
    write(FILES)
    assert record(spec="specs/gpt.yaml").returncode == 0
    write(
        changed(
            HARMLESS["a norm written by hand"]
            + HARMLESS["fused attention"]
            + HARMLESS["renamed and built in another order"]
        )
    )
    assert run_suite("--against", "past").code == 0
    write(changed(FAULTS["another epsilon"][1] + HARMLESS["a layer without weights put in a list"]))
    assert statuses(run_suite("--against", "past"))["eager", "output"] == "fail"
    sides = json.loads(Path("r.json").read_text())["environments"]
    assert sides["past"]["recording"] == "past" and sides["past"]["torch"]


def test_every_variant_is_held_against_the_recorded_baseline_on_its_inputs(judge):
    variants = """
variants:
  port:
  half: {dtype: bfloat16}
  wrong: {call: model(x).softmax(0)}
"""
    unseeded = SPEC.replace(
        "{x: [4, n]}", '{x: "torch.rand(4, n, generator=torch.Generator().manual_seed(SEED))"}'
    )
    done = judge(unseeded.replace("SEED", "1") + variants, unseeded.replace("SEED", "2") + variants)
    assert [statuses(done)[k, "output"] for k in ("port", "half", "wrong")] == [
        "pass",
        "pass",
        "fail",
    ]


@pytest.mark.parametrize(("rate", "code"), [(0.1, 0), (0.11, 1)])
def test_training_steps_are_recorded(judge, rate, code):
    train = "train:\n  loss: output.square().sum()\n  fresh_inputs: true\n"
    train += "  optimizer: torch.optim.Adam(model.parameters(), lr=%g)\n"
    now = SPEC.replace("softmax(-1)", "log_softmax(-1).exp()")
    assert judge(SPEC + train % 0.1, now + train % rate).code == code


@pytest.mark.parametrize(
    ("call", "code"), [("y.log_softmax(-1).exp()", 0), ("y.exp() / y.exp().sum(-1, True)", 1)]
)
@pytest.mark.exhaustive
def test_the_trials_of_stress_are_recorded(judge, call, code):
    spec = SPEC.replace("{equivalence: }", "{stress: {trials: 20}}")
    now = spec.replace("model(x).softmax(-1)", f'"(lambda y: {call})(model(x))"')
    assert judge(spec, now).code == code


def test_outputs_of_any_class_are_recorded_as_data(judge):
    spec = """
imports: [import collections, import enum, import numpy, import types]
code: |
  Pair, Kind = collections.namedtuple("Pair", "a b"), enum.Enum("Kind", "A B")
inputs: {x: [4]}
call: >
  collections.OrderedDict(pair=Pair(x, x.shape), kind=Kind.A, dtype=x.dtype, z=1j, sparse=x.to_sparse(),
  held=types.SimpleNamespace(array=x.numpy(), scalar=numpy.float32(2), none=None, empty=[]))
checks:
  quality:
    metrics: {gap: "(output['pair'].a - expected['pair'].a).abs().max()"}
    trials: 2
"""
    assert judge(spec, spec).code == 0
    assert statuses(judge(spec, spec.replace("Kind.A", "Kind.B")))["eager", "output"] == "fail"


@pytest.mark.parametrize(
    ("now", "flags", "told"),
    [
        (SPEC.replace("equivalence: ", "timing: "), [], "nothing passed timing"),
        (SPEC.replace("equivalence: ", "equivalence: {gradients: true}"), [], "holds no such"),
        (SPEC.replace("params: {n: 8}", "sweep: {n: [8, 9]}"), [], "holds no such"),
        (SPEC, ["--stress"], "holds no such"),
        (SPEC, ["--seed", 1], "holds no such"),
    ],
)
@pytest.mark.one_in(2)
def test_what_it_does_not_hold_is_not_proven(judge, now, flags, told):
    done = judge(SPEC, now, *flags)
    assert done.code == 3 and told in done.printed and "\nNOT PROVEN" in done.printed


def test_a_timed_spec_is_judged_by_its_results_alone_and_with_the_recorded_seed(judge):
    timed = SPEC.replace("equivalence: ", "timing: ")
    assert judge(timed, timed, "--check", "equivalence", recorded=["--seed", 7]).code == 0


def rewritten(change):
    with zipfile.ZipFile("past") as old:
        members = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(made := io.BytesIO(), "w") as new:
        for name, content in members.items():
            new.writestr(name, content)
    return made.getvalue()


def test_a_file_that_does_not_fit_is_refused_before_any_work(specgen):
    write_spec("specs", SPEC)
    assert record().returncode == 0
    whole = Path("past").read_bytes()
    flipped = whole.replace(b"FloatStorage", b"FloatStorags")
    newer = rewritten(lambda name, content: content.replace(b'"format": 1', b'"format": 2'))
    told = {
        whole[:-30]: "cut short",
        whole[:2000]: "cut short",
        flipped: "damaged",
        b"": "not a recording",
        newer: "has format 2",
    }
    for content, cause in told.items():
        Path("other").write_bytes(content)
        done = specgen("run", "specs", "--against", "other")
        assert done.exit_code == 2 and cause in done.output
    shutil.copy("specs/spec.yaml", "renamed.yaml")
    write_spec("specs", SPEC.replace("{x:", "{y:").replace("(x)", "(y)"))
    for spec in ("renamed.yaml", "specs"):
        done = specgen("run", spec, "--against", "past")
        assert done.exit_code == 2 and "belongs to another spec: spec(x)" in done.output


class Opener:
    def __reduce__(self):
        return open, ("ran", "w")


def test_opening_one_runs_no_code(run_suite):
    write_spec("specs", SPEC)
    record()
    planted = pickle.dumps(Opener(), protocol=2)
    Path("past").write_bytes(rewritten(lambda name, old: planted if name.endswith(".pt") else old))
    assert run_suite("--against", "past").code == 1 and not Path("ran").exists()


def test_it_is_written_whole_or_not_at_all(run_suite):
    write_spec("specs", SPEC)
    record()
    before = Path("past").read_bytes()
    write_spec(
        "specs",
        SPEC.replace("params: {n: 8}", "sweep: {n: [8, 9]}") + "output: output * (1 // (9 - n))",
    )
    assert record().returncode == 1
    write_spec("specs", SPEC + "output: open('began', 'w') and __import__('time').sleep(99)")
    for stop in (signal.SIGTERM, signal.SIGKILL):
        parent = subprocess.Popen([*RECORD, "specs/spec.yaml", "-o", "past"])
        wait_for(Path("began").exists)
        Path("began").unlink()
        parent.send_signal(stop)
        parent.wait()
        wait_for(lambda: not list(Path().glob(".specgen-*")))
    assert Path("past").read_bytes() == before


def test_it_replaces_no_other_kind_of_file(specgen):
    write_spec("specs", SPEC)
    done = specgen("record", "specs/spec.yaml", "-o", "specs/spec.yaml")
    assert done.exit_code == 2 and "inputs" in Path("specs/spec.yaml").read_text()


@pytest.mark.skipif(not OLD_TORCH.exists(), reason="`make test-compat` installs it")
def test_one_made_on_the_oldest_torch_is_judged_on_real_versions(run_suite):
    write(FILES)
    assert record("--python", OLD_TORCH, spec="specs/gpt.yaml").returncode == 0
    assert run_suite("--against", "past").code == 0
    assert json.loads(Path("r.json").read_text())["environments"]["past"]["torch"].startswith("2.8")

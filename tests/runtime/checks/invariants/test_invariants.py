import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from broken_properties import FAULTS, TRAINED
from torch import nn

import specgen
from support import write_spec

CAUSAL = """
params: {batch: 3, length: 12}
inputs: {x: [batch, length, 8]}
call: %s
checks:
  invariants: {causal: length}
"""


def spec_for(fault, **keys):
    return json.dumps(FAULTS[fault][1] | keys)


@pytest.mark.sampled
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.one_in(3)
def test_a_planted_fault_is_found_and_its_twin_passes(run, fault):
    found, where = run(spec_for(fault)), f"invariants/{FAULTS[fault][0]}"
    assert [found.status("eager", where, w=w) for w in (False, True)] == ["pass", "fail"]


def test_a_failure_is_shrunk_and_replayed(run):
    text = CAUSAL % "x + F.pad(x, (0, 0, -1, 1)) * (torch.arange(x.shape[1]) == 4)[:, None]"
    found = run(text).one("eager", "invariants/causal")
    assert found["summary"] == "position 5 changes the output at 4, at length=6"
    again = run(text, *shlex.split(found["metrics"]["replay"]))
    assert again.code == 1 and again.reason("eager", "invariants/causal") == found["reason"]
    assert run(CAUSAL % "x.cumsum(1)", *shlex.split(found["metrics"]["replay"])).code == 0


@pytest.mark.parametrize(
    ("old", "new", "status", "told"),
    [
        ("length: 12", "length: 1", "inconclusive", "has the size 1"),
        ("[batch, length, 8]", "[batch, 12, 8]", "error", "no input has the axis length"),
        ("[batch, length, 8]", "[batch * length, 8]", "error", "ambiguous in the input x"),
        ("call: x.cumsum(1)", "call: x.flatten(0, 1)", "error", "with `output`"),
        ("call: x.cumsum(1)", "call: (x, x[:, ::2])", "error", "ambiguous in output[1]"),
        ("call: x.cumsum(1)", "call: x.sum(1)", "error", "the output has no axis length"),
        ("call: x.cumsum(1)", "call: x * 0", "inconclusive", "zeros would have passed"),
        ("call: x.cumsum(1)", "call: F.dropout(x)", "inconclusive", "draws random numbers"),
        ("{causal: length}", "{causal: length, budget: 1e-9}", "inconclusive", "the budget ended"),
    ],
)
def test_what_was_not_put_to_the_test_is_not_proven(run, old, new, status, told):
    found = run((CAUSAL % "x.cumsum(1)").replace(old, new))
    result = found.one("eager", "invariants/causal")
    assert result["status"] == status and told in result["reason"]
    assert found.code == (1 if status == "error" else 3) and "\nOK" not in found.printed


def test_no_property_is_no_proof(run):
    assert run((CAUSAL % "x").replace("{causal: length}", "")).code == 3


@pytest.mark.parametrize(
    ("option", "told"),
    [
        ("causal: lenght", "did you mean `length`"),
        ("padded: {along: length, mask: y}", "`y` is not an input"),
        ("incremental: {along: length, call: f(stat)}", "unknown name `stat`"),
        ("resumed: true", "`resumed` needs `train`"),
    ],
)
def test_a_mistake_in_an_option_is_told_when_building(specgen, option, told):
    done = specgen("validate", write_spec(".", (CAUSAL % "x").replace("causal: length", option)))
    assert done.exit_code == 1 and told in done.output


def test_a_leak_on_the_path_that_training_takes_is_found(run):
    text = CAUSAL % "model(x, torch.ones(length, length).triu(1))"
    text += "model: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)"
    assert "with gradients on" in run(text).reason("eager", "invariants/causal")


def test_a_padding_row_needs_no_gradient(run):
    text = "inputs: {ids: torch.arange(6)}\nmodel: nn.Embedding(6, 4, padding_idx=0)\n"
    assert run(text + "checks: {invariants: {derivative: true}}").code == 0


def test_lost_state_that_changes_no_step_is_not_proven(run):
    spec = FAULTS["a buffer that is not persistent"][1]
    found = run(json.dumps(spec | {"code": spec["code"].replace("y / self.largest.clone()", "y")}))
    assert [found.status("eager", "invariants/resumed", w=w) for w in (False, True)] == [
        "pass",
        "inconclusive",
    ]


def test_a_gate_of_zero_hides_no_leak(run):
    text = (
        CAUSAL % "x + model.gate * x.flip(1)" + "model: nn.ParameterDict(dict(gate=torch.zeros(8)))"
    )
    assert "only while these are constant: gate" in run(text).reason("eager", "invariants/causal")


@pytest.mark.parametrize(("call", "status"), [("cumsum(1)", "pass"), ("flip(1)", "fail")])
def test_data_and_tables_follow_the_axis(run, call, status):
    text = f"""
    params: {{length: 9}}
    let: {{table: "torch.arange(length)[:, None]"}}
    data: {{text: "['one two three', 'four five', 'six seven eight']"}}
    inputs: {{ids: "torch.tensor([list(text.encode())])[:, :length]"}}
    model: nn.Embedding(256, 4)
    call: (model(ids).view(1, length, 4) + table).{call}
    checks: {{invariants: {{causal: length}}}}
    """
    assert run(text).status("eager", "invariants/causal") == status


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["trace", "script", "fx", "export", "compile", "onnxruntime"])
@pytest.mark.one_in(3)
def test_it_works_through_a_backend(run, backend):
    text = f"""
    params: {{batch: 3, length: 6}}
    inputs: {{x: [batch, 4, length]}}
    variants:
      right: {{model: "nn.Sequential(nn.ConstantPad1d((2, 0), 0.0), nn.Conv1d(4, 4, 3))", backend: {backend}}}
      wrong: {{model: "nn.Sequential(nn.ConstantPad1d((1, 1), 0.0), nn.Conv1d(4, 4, 3))", backend: {backend}}}
    checks: {{invariants: {{causal: length, trials: 2}}}}
    """
    found = run(text)
    assert [found.status(k, "invariants/causal") for k in ("right", "wrong")] == ["pass", "fail"]


def test_live_modules_are_checked():
    def draw(batch=3, length=7):
        return torch.randn(batch, length, 4)

    class Recurrent(nn.GRU):
        def forward(self, x):
            return self.go_on(x, None)[0]

        def go_on(self, x, state):
            return super().forward(x, state)

    variants = {
        "one way": Recurrent(4, 4, batch_first=True),
        "both": Recurrent(4, 4, batch_first=True, bidirectional=True),
    }
    options = {"causal": "length", "independent": "batch", "derivative": True}
    options["incremental"] = {"along": "length", "call": "model.go_on(x, state)"}
    results = specgen.check(
        {k.replace(" ", "_"): v for k, v in variants.items()}, draw, {"invariants": options}
    )
    failed = {(r.variant, r.part) for r in results if r.status != "pass"}
    assert failed == {("both", "causal"), ("both", "incremental")}


def test_a_broken_property_withholds_the_speed_up(run):
    text = (CAUSAL % "x.cumsum(1)").replace(
        "checks:", "variants: {a: , b: {call: x.flip(1)}}\nchecks:\n  timing: {repeats: 5}"
    )
    assert "invariants/causal did not hold" in run(text).reason("b", "timing/forward")


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("fault", "key", "told"),
    [
        ("a mask that is off by one", "line", "softmax"),
        ("a convolution over the pads", "where", "conv"),
        ("attention across documents", "line", "softmax"),
        ("a scale for the whole batch", "line", "abs().max()"),
        ("rotary positions without the offset", "line", "angles"),
        ("a temperature left out", "line", "softmax"),
        ("a buffer that is not persistent", "operator", "largest"),
    ],
)
def test_explain_names_where_it_breaks(run, fault, key, told):
    checks = FAULTS[fault][1]["checks"] | {"explain": {}}
    found = run(spec_for(fault, checks=checks, sweep={"w": [True]}))
    assert told in found.metric("eager", "explain/difference", key)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "a mask that is off by one",
        "the first row's mask for all",
        "a window's cache that is one short",
        "a mean over one too few",
    ],
)
@pytest.mark.one_in(3)
def test_a_repro_shows_it_in_plain_torch(specgen, fault):
    done = specgen("repro", write_spec(".", spec_for(fault)), "-o", "bug.py")
    assert done.exit_code == 0, done.output
    text = Path("bug.py").read_text()
    assert "import specgen" not in text and '"w": True' in text
    if fault == "a mean over one too few":  # Its twin passes, so that the repro can fail.
        saved = torch.load("bug.inputs.pt")
        saved["calls"][0][0]["w"] = False
        torch.save(saved, "bug.inputs.pt")
        assert subprocess.run([sys.executable, "bug.py"]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", TRAINED)
@pytest.mark.one_in(4)
def test_a_repro_resumes_in_plain_torch_and_passes_once_mended(specgen, fault):
    done = specgen("repro", write_spec(".", spec_for(fault)), "-o", "bug.py")
    assert done.exit_code == 0, done.output
    mended = Path("bug.py").read_text().replace('"w": True', '"w": False')
    assert "load_state_dict(state)" in mended
    saved = torch.load("bug.inputs.pt")
    for inputs in saved["calls"][0]:
        inputs["w"] = False
    torch.save(saved, "bug.inputs.pt")
    Path("bug.py").write_text(mended.replace('(saved["weights"])', '(saved["weights"], False)'))
    assert subprocess.run([sys.executable, "bug.py"]).returncode == 0


@pytest.mark.slow
def test_a_repro_of_resuming_refuses_a_step_that_it_would_not_follow(specgen):
    spec = json.loads(spec_for("a count in a plain attribute")) | {"loss_scale": 8}
    done = specgen("repro", write_spec(".", json.dumps(spec)), "-o", "bug.py")
    assert done.exit_code and "needs a step without" in done.output and not Path("bug.py").exists()


@pytest.mark.slow
def test_the_starter_checks_a_language_model_of_a_local_config(specgen, run_suite):
    config = {"model_type": "llama", "vocab_size": 64, "hidden_size": 32, "intermediate_size": 32}
    write_spec(
        "my model",
        json.dumps(config | {"num_hidden_layers": 2, "num_attention_heads": 2}),
        "config.json",
    )
    assert specgen("new", "mine", "--model", "my model/config.json").exit_code == 0
    done = run_suite()
    assert done.code == 0 and len(done.results) == 4
    assert "is no file or folder" in specgen("new", "other", "--model", "lost/config.json").output

"""Runs every committed script at a small size. Needs only torch and pytest."""

import os
import re
import subprocess
import sys

import pytest

from support import ROOT, read_results, run_script, write_spec

pytestmark = pytest.mark.slow

SCRIPTS = sorted((ROOT / "generated").rglob("[!_]*.py"))
LONGEST = ("minilm", "resnet50", "distilbert", "kernelbench", "binary_operators", "slow_layer")
SMALL = {
    "unary": "--batch-size 8",
    "broadcast_matmul": "--batch 4",
    "reid": "--batch 8 --height 32 --width 16 --targets grouped",
    "functional": "--steps 20 --variant nnc_jit script func",
    "operators": "--case op=expm1 op=logsigmoid --variant onnxruntime",
    "conv_backends": "--batch 1",
    # Compiling these takes minutes, and is left to `make test-compat`.
    "resnet50": "--size 32 --variant onnxruntime",
    "distilbert": "--length 8 --variant onnxruntime",
    "minilm": "--variant bfloat16 int8 onnx --check equivalence quality latency",
    "distilgpt2": "--tokens 3",
    "language_models": "--kind llama bloom",
    "parallel": "--case 0 --variant fsdp pipeline --check equivalence",
    "backends": "--variant script trace export fx",
    "liger": "--case kernel=cross_entropy dtype=bfloat16 --check equivalence",
    "fla": "--case kernel=l2norm dtype=bfloat16 --check equivalence",
}


def save_small_model(kind, folder):
    """Of the example's architecture, with random weights, so that no test needs a download."""
    made = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    stages = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = {
        "resnet50": lambda: made.ResNetForImageClassification(made.ResNetConfig(**stages)),
        "distilbert": lambda: made.DistilBertModel(made.DistilBertConfig(hidden_dim=64, **sizes)),
        "minilm": lambda: made.BertModel(made.BertConfig(intermediate_size=64, **sizes)),
        "distilgpt2": lambda: made.GPT2LMHeadModel(made.GPT2Config(**sizes)),
    }[kind]()
    model.save_pretrained(folder)
    words = dict.fromkeys((ROOT / "specs/models/sentences.txt").read_text("utf-8").split())
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "The"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


def as_param(script):
    marks = [pytest.mark.exhaustive] if script.stem in LONGEST else []
    return pytest.param(script, id=script.stem, marks=marks)


@pytest.mark.parametrize("script", list(map(as_param, SCRIPTS)))
@pytest.mark.one_in(1)
def test_script_passes(script, tmp_path):
    small = SMALL.get(script.stem, "").split()
    if script.parent.name == "models" and script.stem != "language_models":
        small += ["--name", save_small_model(script.stem, tmp_path / "model")]
    command = [sys.executable, script, "--budget", "0.05", "--json", "r.json", *small]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "inconclusive" not in {r["status"] for r in read_results(tmp_path / "r.json")}


@pytest.mark.parametrize(
    "spec", sorted((ROOT / "specs").rglob("*.yaml")), ids=lambda spec: spec.stem
)
def test_spec_points_editors_at_the_schema(spec):
    schema = os.path.relpath(ROOT / "schema/spec.schema.json", spec.parent)
    assert spec.read_text("utf-8").startswith(f"# yaml-language-server: $schema={schema}\n")


GUIDE = re.findall(
    r"```yaml\n(.*?)```\n\n```console\n(.*?)```", (ROOT / "docs/guide.md").read_text("utf-8"), re.S
)


@pytest.mark.parametrize("task", range(4))
def test_the_guide_shows_what_its_specs_print(run, task):
    def outline(printed):
        return re.findall(r"^\| (\w+) +\| (\w+/\w+) +\| (\w+)", printed, re.M)

    spec, shown = GUIDE[task]
    assert outline(run(spec, "--budget", 0.05).printed) == outline(shown) != []


def test_the_guide_holds_the_serving_example():
    example = (ROOT / "specs/models/minilm.yaml").read_text("utf-8").partition("\n")[2]
    assert example in (ROOT / "docs/guide.md").read_text("utf-8")
    assert len(example.splitlines()) <= 35


def run_unary(folder):
    return run_script(
        ROOT / "generated/unary.py", "--device", "cpu", "--repeats", 100, folder=folder
    )


def test_unary_against_fbgemm(tmp_path):
    pytest.importorskip("fbgemm_gpu")
    done = run_unary(tmp_path)
    assert done.code == 0
    assert [r["status"] for r in done.results if r["variant"] == "fbgemm"] == [
        "pass",
        "xfail",
        "pass",
        "skipped",
    ]
    assert done.metric("fbgemm", "timing/forward", "calls") == 100
    assert done.metric("fbgemm", "timing/backward", "seconds") is None


def test_unary_without_fbgemm(tmp_path, monkeypatch):
    class Absent:
        def find_spec(self, name, path, target=None):
            if name == "fbgemm_gpu":
                raise ModuleNotFoundError(name=name)

    monkeypatch.setattr(sys, "meta_path", [Absent(), *sys.meta_path])
    for name in [name for name in sys.modules if name.startswith("fbgemm_gpu")]:
        monkeypatch.delitem(sys.modules, name)
    done = run_unary(tmp_path)
    assert done.code == 0
    assert {(r["variant"], r["status"]) for r in done.results} == {
        ("embedding_bag", "pass"),
        ("fbgemm", "skipped"),
        ("gather", "pass"),
    }


def test_the_stress_page_shows_what_its_spec_finds(run):
    page = (ROOT / "docs/stress.md").read_text("utf-8")
    spec, shown = re.search(r"```yaml\n(.*?)```\n\n```console\n(.*?)```", page, re.S).groups()
    replays = re.compile("replay: .*")
    assert replays.findall(run(spec).printed) == replays.findall(shown) != []


def test_the_page_on_ok_shows_what_its_spec_prints(run):
    page = (ROOT / "docs/proof.md").read_text("utf-8")
    spec, shown = re.search(r"```yaml\n(.*?)```\n\n```console\n.*?\n(.*?)```", page, re.S).groups()
    assert shown in run(spec).printed


def test_the_readme_shows_what_explain_finds(specgen, capfd):
    readme = (ROOT / "README.md").read_text("utf-8")
    for text, name in re.findall(r"```\w+\n(# (\S+\.(?:yaml|py))\n.*?)```", readme, re.S):
        write_spec(".", text, name)
    specgen("explain", "specs", "--budget", "0.05")
    printed = capfd.readouterr().out
    shown = re.findall(r"with x scaled by \S+|made in `.*`|with the baseline's values.*", readme)
    assert len(shown) == 4 and all(words in printed for words in shown)


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/python.md").read_text("utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, names)
    assert re.search("FAILED: .*", page)[0] in capsys.readouterr().out
    assert names["results"].ok and names["script"].samefile("out/relu.py")

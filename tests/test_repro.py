import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import ROOT, write_spec

LINEAR = "inputs: {x: [16, 64]}\nmodel: nn.Linear(64, 64)\n"
SGD = "torch.optim.SGD(model.parameters(), %s)"
TRAIN = LINEAR + f"train:\n  loss: output.square().mean()\n  optimizer: {SGD % 0.5}\n"


def spec(top, first, second, checks=""):
    return f"{top}\nvariants: {{a: {{{first}}}, b: {{{second}}}}}\nchecks: {{equivalence: {{{checks}}}}}"


FAILING = {
    "tiny output": (
        spec("inputs: {x: [2, 100000]}", "call: x.softmax(1)", "call: x * 0"),
        "not close",
    ),
    "aliases": (
        spec("inputs: {x: [4, 3]}", "call: x.t()", "call: x.t() + 0", "aliases: true"),
        "aliases differ",
    ),
    "bits": (
        spec("inputs: {x: [9]}", "call: x.abs() * 0", "call: x * 0", "bitwise: true"),
        "bits differ",
    ),
    "complex under dtype, deterministic": (
        spec(
            "inputs: {z: 'torch.randn(4, dtype=torch.cfloat)'}\ndtype: float64\noutput: output * 2",
            "call: z",
            "call: z + 1e-6 * torch.are_deterministic_algorithms_enabled(), deterministic: true",
        ),
        "4 / 4",
    ),
    "changed input": (
        spec("inputs: {x: [8]}", "call: x.mul_(2).resize_(8) is None", "call: x.mul_(4) is None"),
        "8 / 8",
    ),
    "wrong gradient": (
        spec(
            "inputs: {x: [4, 8]}",
            "call: x.softmax(1)",
            "call: x.softmax(1).detach() + 0 * x",
            "gradients: true",
        ),
        "not close",
    ),
    "no gradient": (
        spec("inputs: {x: [4]}", "call: x * 2", "call: x.detach() * 2", "gradients: true"),
        "None",
    ),
    "grad mode": (
        spec(
            "inputs: {x: [4]}\ncall: x + torch.is_grad_enabled()",
            "grad: enabled",
            "grad: inference",
        ),
        "4 / 4",
    ),
    "strides": (
        spec(
            "inputs: {x: [4, 3]}",
            "call: x.t() + 1",
            "call: x.t().contiguous() + 1, backend: compile, options: {backend: eager}",
            "strides: true",
        ),
        "stride",
    ),
    "second trial": (
        spec("inputs: {x: [8]}\ncall: x * x.max().item()", "", "backend: trace"),
        "not close",
    ),
    "buffer": (
        spec(
            "mode: train\ninputs: {x: [8, 4]}",
            "model: nn.BatchNorm1d(4)",
            "model: 'nn.BatchNorm1d(4, momentum=0.2)'",
        ),
        "4 / 4",
    ),
    "update": (
        spec(
            TRAIN + "  fresh_inputs: true",
            "",
            f"train: {{optimizer: '{SGD % '0.5, 0.9'}'}}",
            "steps: 2",
        ),
        "not close",
    ),
    "error": (spec("inputs: {x: [2, 3]}", "call: x", "call: x @ x"), "cannot be multiplied"),
}
if torch.__version__.startswith("2.13"):
    FAILING["fused SGD"] = (
        spec(
            TRAIN + "sweep: {dtype: [float32, bfloat16]}",
            "",
            f"train: {{optimizer: '{SGD % '0.5, fused=True'}'}}",
        ),
        "not close",
    )
FAILING["strides of a cast view"] = (
    spec(
        "dtype: float64\ninputs: {base: [4, 6], x: 'base[:, :3]'}",
        "call: x.reshape(-1)",
        "call: x.view(-1)",
    ),
    "not compatible with input tensor's size and stride",
)
FAILING["aliasing through a cast"] = (
    spec(
        "dtype: float64\ninputs: {base: [4], x: 'base[1:]'}",
        "call: '(base.mul_(2), x + 0)[1]'",
        "call: '(x + 0, base.mul_(2))[0]'",
    ),
    "3 / 3",
)
FAILING["a variant's own names"] = (
    spec(
        "code: 'f = lambda x: x + 1'\ninputs: {x: [4]}\ncall: f(x)", "code: 'f = lambda x: x'", ""
    ),
    "4 / 4",
)
FAILING["cached result"] = (
    spec("code: memo = {}\ninputs: {x: [4]}", "call: x + 1", "call: 'memo.setdefault(0, x + 1)'"),
    "4 / 4",
)
PASSING = {
    "refereed": spec(
        "inputs: {x: 'torch.randn(64, 4096) * 100'}\n",
        "call: '(x - x.mean(1, True)).sum(1), x'",
        "call: '(x - x.mean(1, True)).flip(1).sum(1), x'",
    ),
    "precision and dropout": spec(
        "mode: train\ninputs: {x: [4, 8], pair: '(x + 1, 2)'}\nmodel: ['nn.Linear(8, 8)', nn.Dropout()]\ncall: model(x) + pair[0]",
        "",
        "dtype: float16, threads: 1",
    ),
    "script": spec(LINEAR + "params: {k: 2}\ncall: model(x) * k", "", "backend: script"),
    "trace of scalars": spec(
        LINEAR + "let: {eps: 0.5}\ncall: model(x) + eps", "", "backend: trace"
    ),
    "trace of a dict": spec(
        "inputs: {d: 'dict(x=torch.randn(4), k=2)'}\ncall: d['x'] * d['k']", "", "backend: trace"
    ),
    "export": spec(LINEAR, "", "backend: export"),
    "onnxruntime": spec(LINEAR, "", "backend: onnxruntime"),
    "amp": spec(TRAIN, "", "amp: O1, loss_scale: 128"),
}


NORMED = TRAIN.replace(
    "nn.Linear(64, 64)", "['nn.Linear(64, 64, False)', nn.Tanh(), nn.BatchNorm1d(64)]"
)
STYLE = "train: {style: %s, update: weight - %s * grad}"
HALF = "amp: %s, train: {before_step: 'for p in model.parameters(): p.grad *= %s'}"
# Each needs some of the harness, and has a right and a wrong form.
LINKED = {
    "func": (TRAIN + "  fresh_inputs: true", STYLE % ("func", "%s"), 0.5, 0.6),
    "functorch": (NORMED, STYLE % ("functorch", "%s"), 0.5, 0.6),
    "compiled func": (
        TRAIN,
        STYLE % ("func", "%s") + ", backend: compile, options: {backend: eager}",
        0.5,
        0.6,
    ),
    "nnc func": (TRAIN, STYLE % ("func", "%s") + ", backend: nnc", 0.5, 0.6),
    "O2": (TRAIN, HALF % ("O2", "%s"), 1, 2),
    "O2 with BatchNorm": (
        NORMED.replace("output.square()", "(output - x).square()"),
        HALF % ("O2", "%s"),
        1,
        2,
    ),
    "O3": (TRAIN, HALF % ("O3", "%s"), 1, 2),
    "in place": (
        LINEAR + "call: model(x).relu()",
        "call: model(x).relu() * %s, backend: fx, options: {inplace: true}",
        1,
        2,
    ),
}


def repro(specgen, path, *args, most_lines=40):
    """The command itself runs the repro, and fails unless it behaves as the check did."""
    done = specgen("repro", path, "-o", "repro.py", *args)
    text = Path("repro.py").read_text("utf-8") if Path("repro.py").exists() else ""
    assert done.exit_code == 0, done.output + text
    own_lines = len(Path(path).read_text("utf-8").partition("code: |")[2].split("\n  "))
    assert len([line for line in text.splitlines() if line]) <= most_lines + own_lines, text
    return text


@pytest.mark.parametrize("name", FAILING)
@pytest.mark.sampled
def test_a_failure_fails_for_the_same_reason(specgen, name):
    text, told = FAILING[name]
    assert repro(specgen, write_spec(".", text)).count("assert_close") == (
        name not in ("error", "strides of a cast view")
    )
    done = subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True)
    assert done.returncode == 1 and told in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", PASSING)
def test_a_pass_exits_0(specgen, name):
    assert "# pass: " in repro(specgen, write_spec(".", PASSING[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", LINKED)
@pytest.mark.one_in(4)
def test_work_that_needs_some_of_the_harness(specgen, name):
    top, variant, right, wrong = LINKED[name]
    for value, status in ((right, "pass"), (wrong, "fail")):
        path = write_spec(".", spec(top, "", variant % value))
        text = repro(specgen, path, most_lines=300)
        assert f"# {status}: " in text and "import specgen" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "args",
    [
        "learn/fused_projection.yaml --check equivalence/gradients",
        "unary.yaml --variant gather --device cpu",
        "learn/broadcast_matmul.yaml --check timing --case batch=64 --budget 0.02",
    ],
)
def test_example_specs(specgen, args):
    path, *flags = args.split()
    assert "# pass: " in repro(specgen, ROOT / "specs" / path, *flags)


def test_code_draws_what_it_drew_in_the_check(specgen):
    top = "imports: [import random, import numpy]\ncode: K = random.random() + numpy.random.rand()"
    repro(
        specgen,
        write_spec(".", spec(top, "call: torch.tensor(K)", "call: torch.tensor(0.)")),
        most_lines=50,
    )
    done = subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True)
    assert "Expected 1.393" in done.stderr


def test_what_cannot_be_shown_or_written(specgen):
    path = write_spec(".", spec("inputs: {x: [4]}", "call: x * 0", "call: x - x"))
    assert "inconclusive" in specgen("repro", path).output
    assert specgen("repro", path, "--check", "memory").exit_code == 2
    assert specgen("repro", path, "-o", path).exit_code == 1 and "variants" in path.read_text()

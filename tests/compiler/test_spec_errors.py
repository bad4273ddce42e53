"""Each mistake's whole message is held in snapshots/spec_errors.txt."""

import os
from pathlib import Path

import pytest

from support import write_spec

SNAPSHOT = Path(__file__).parent / "snapshots/spec_errors.txt"
CHECKS = "checks: {timing: }\n"
INPUT = "inputs: {x: [4]}\n"
WORK = INPUT + "call: x\n"
VALID = WORK + CHECKS

MISTAKES = {
    "empty": "# nothing\n",
    "not a mapping": "- call: x\n",
    "two documents": VALID + "---\ncall: x\n",
    "Markdown fence": "Try this:\n\n```yaml\n" + VALID + "```\n",
    "misspelt harness": VALID + "harness: share\n",
    "tab": "inputs:\n\tx: [4]\n",
    "bad indentation": "inputs:\n    x: [4]\n  y: [4]\n",
    "duplicate key": VALID + "call: x + 1\n",
    "unknown anchor": "call: *args\n",
    "tag": "call: !!python/name:os.system\n",
    "comma in braces": INPUT + "variants:\n  a: {call: torch.add(x, x)}\n" + CHECKS,
    "comma in brackets": INPUT + "model: [nn.Linear(4, 4)]\n" + CHECKS,
    "colon in a value": "model: lambda x: x\n",
    "colon in a list item": INPUT + "model:\n  - lambda x: x\n" + CHECKS,
    "leading bracket": "inputs:\n  x: [torch.ones(n) for n in (1,)]\ncall: x\n" + CHECKS,
    "list for an expression": INPUT + "call: [x.sin() for x in x]\n" + CHECKS,
    "comprehension for a shape": "inputs:\n  x: [n for n in range(3)]\ncall: x\n" + CHECKS,
    "text after a bracket": "call: [1] * 2\n",
    "leading quote": 'call: "a" + b\n',
    "misspelt check": WORK + "checks:\n  equivalance:\n",
    "misspelt top-level key": "input: {x: [4]}\ncall: x\n" + CHECKS,
    "misspelt checks": WORK + "check: {timing: }\n",
    "option outside its check": WORK + "checks:\n  timing:\n  budget: 2\n",
    "no space after a colon": WORK + "checks: {timing: {budget:2}}\n",
    "no checks": WORK,
    "checks as a list": WORK + "checks: [timing]\n",
    "no work": INPUT + CHECKS,
    "newer format": VALID + "format: 2\n",
    "misspelt value": VALID + "dtype: flaot16\n",
    "dtype as torch spells it": VALID + "dtype: torch.half\n",
    "misspelt swept setting": VALID + "sweep: {mode: [eval, trian]}\n",
    "misspelt backend": VALID + "backends: [eagre]\n",
    "misspelt device": VALID + "devices: [gpu, cdua, 'CUDA 0']\n",
    "one device without a list": VALID + "devices: cpu\n",
    "setting under params": VALID + "params: {dtype: bfloat16}\n",
    "swept device": VALID + "sweep: {device: [cpu, cuda]}\n",
    "empty sweep": VALID + "sweep: {n: []}\n",
    "name missing from a sweep": VALID + "sweep: [{n: [1]}, {m: [1], n: [2]}]\n",
    "negative budget": WORK + "checks: {timing: {budget: -1}}\n",
    "NaN tolerance": WORK + "checks: {equivalence: {atol: .nan}}\n",
    "fractional size": "inputs: {x: [2.5]}\ncall: x\n" + CHECKS,
    "yes for true": WORK + "checks: {equivalence: {gradients: yes}}\n",
    "syntax error": INPUT + "call: x.relu(\n" + CHECKS,
    "statement for an expression": INPUT + "call: y = x\n" + CHECKS,
    "syntax error in code": VALID + "code: |\n  def f(x):\n      return x +\n",
    "unknown name": "params: {batch: 1}\ninputs: {x: ['é' and bacth]}\ncall: x\n".replace(
        "'é' and", "1 +"
    )
    + CHECKS,
    "unknown name in a block": INPUT + "call: |\n  torch.add(\n    x, é + why)\n" + CHECKS,
    "name used too early": "inputs: {y: x + 1, x: [4]}\ncall: y\n" + CHECKS,
    "param in code": VALID + "params: {n: 1}\ncode: |\n  def f():\n      return n\n",
    "another variant's import": INPUT
    + "variants:\n  a: {imports: [import json], call: x}\n  b: {call: json}\n"
    + CHECKS,
    "device against text": INPUT + 'call: x if device == "cuda" else -x\n' + CHECKS,
    "dtype in texts": VALID + 'where: dtype in ("float16", "bfloat16")\n',
    "name that is no identifier": VALID + "params: {batch-size: 1, lambda: 2, model: 3}\n",
    "name defined twice": VALID + "params: {x: 1}\n",
    "name that hides a function": VALID + "let:\n  max: max(1, 2)\n",
    "star import": VALID + "imports: [from os import *]\n",
    "bare module": VALID + "imports: [numpy]\n",
    "missing include": VALID + "include: [nowhere.py]\n",
    "no shape or value": "inputs: {x: {fill: ones}}\ncall: x\n" + CHECKS,
    "shape and value": "inputs: {x: {shape: [1], value: 1}}\ncall: x\n" + CHECKS,
    "misspelt fill": "inputs: {x: {shape: [1], fill: zeroes}}\ncall: x\n" + CHECKS,
    "normal integers": "inputs: {x: {shape: [1], dtype: int64}}\ncall: x\n" + CHECKS,
    "empty range": "inputs: {x: {shape: [1], range: [3, 3]}}\ncall: x\n" + CHECKS,
    "flat channels_last": "inputs: {x: {shape: [1], memory_format: channels_last}}\ncall: x\n"
    + CHECKS,
    "repeat without layers": INPUT + "model: [{repeat: 2}]\n" + CHECKS,
    "weights on the baseline": INPUT
    + "model: nn.ReLU()\nvariants: {a: {weights: in_order}, b: {weights: inorder}}\n"
    + CHECKS,
    "options for an absent check": VALID
    + "variants: {a: , b: {checks: {equivalence: {atol: 1}}}}\n",
    "no such folder": WORK + "path: [., /no/such/src]\nchecks: {timing: }\n",
    "unknown part": VALID + "variants: {a: {known_failures: [{part: froward, reason: r}]}}\n",
    "assertion with a message": WORK
    + "checks:\n  timing:\n    assert:\n      - seconds < 1, 'slow'\n",
    "misspelt swept name": VALID + "sweep: {dtpye: [float16]}\n",
    "unused model and input": VALID + "variants: {a: , b: {model: nn.Tanh(), inputs: {xx: x}}}\n",
    "options for eager": VALID + "variants: {a: {options: {mode: default}}}\n",
    "over without a param": WORK + "params: {length: 1}\nchecks: {graph: {over: {lenght: [1]}}}\n",
    "bad pattern": WORK + "checks: {operators: {match: 'conv('}}\n",
    "training keys without train": WORK
    + "amp: O1\nchecks: {loss_curve: , timing: {phases: [step]}}\n",
    "train without an optimizer": VALID + "train: {loss: output.sum()}\n",
    "style with an optimizer": VALID
    + "train: {loss: output, style: func, update: grad, optimizer: []}\n",
    "update without a style": VALID + "train: {loss: output, update: grad, optimizer: []}\n",
    "unknown name in before_step": VALID
    + "train: {loss: output, optimizer: [], before_step: y.grad /= 2}\n",
    "all at once": "inputs: {x: [n], y: {shape: [1], fil: ones}}\ncall: x +\nmode: evl\nchecks: {timng: }\n",
}


def test_messages(specgen):
    messages = []
    for name, text in MISTAKES.items():
        done = specgen("build", write_spec(".", text))
        assert done.exit_code == 1 and done.output.startswith("spec.yaml:"), name
        messages.append(f"=== {name}\n{done.output}")
    assert not Path("generated").exists()
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text("".join(messages), "utf-8")
    assert "".join(messages) == SNAPSHOT.read_text("utf-8")


BOMB = "params:\n  a0: &a0 [1]\n" + "".join(
    f"  a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20)
)
TOWER = "params:\n  a0: &a0 [1]\n" + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(120))


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"#" * (2**20 + 1), "1 MiB"),
        (b"params: " + b"[" * 100_000, "100 levels"),
        (TOWER.encode(), "100 levels"),
        (BOMB.encode(), "100,000 nodes"),
        (b"params: &a [*a]", "anchor"),
        ((VALID + f"sweep: {{a: &n {list(range(400))}, b: *n}}").encode(), "100,000 cases"),
        ((INPUT + CHECKS + "call: " + "x + " * 20_000 + "x").encode(), "too deeply"),
        ("description: café".encode("latin-1"), "1:17: the spec is not readable text"),
        (b"\x00\x01", "not readable text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(specgen, content, told):
    Path("spec.yaml").write_bytes(content)
    done = specgen("build", "spec.yaml")
    assert done.exit_code == 1 and told in done.output and len(done.output) < 1000

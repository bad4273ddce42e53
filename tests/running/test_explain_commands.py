"""`specgen explain`, the repro of a region, and the reports."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import write_spec

SPEC = """
code: |
  class Tanh(torch.autograd.Function):
      @staticmethod
      def forward(ctx, x):
          ctx.save_for_backward(y := x.tanh())
          return y

      @staticmethod
      def backward(ctx, grad):
          return grad * (1 - ctx.saved_tensors[0].abs())

  class Mine(nn.Module):
      def forward(self, x):
          return Tanh.apply(x)

  def careless(graph, inputs):
      for node in graph.graph.nodes:
          node.target = torch.sin if node.target is torch.tanh else node.target
      graph.recompile()
      return graph

  def put(model, module):
      model[3] = module
      return model
model: [{repeat: 3, layers: ["nn.Linear(8, 8)", nn.Tanh()]}]
inputs: {x: [4, 8]}
checks: {equivalence: {gradients: true}}
variants:
  plain:
  mine: {%s}
"""
WRONG_LAYER = 'model: "put(model, nn.Sigmoid())"'


def test_explain_adds_the_check_and_the_reports_show_it(specgen, tmp_path):
    write_spec(tmp_path, SPEC % WRONG_LAYER)
    assert "specgen explain spec.yaml --variant mine" in specgen("run", "spec.yaml").output
    done = specgen("explain", "spec.yaml", "--variant", "mine", "--json", "r.json")
    last = json.loads(Path("r.json").read_text())["results"][-1]
    assert (done.exit_code, last["check"], last["metrics"]["where"]) == (1, "explain", "3")
    assert "Explain" not in next(tmp_path.rglob("spec.py")).read_text()
    assert "sigmoid for the baseline's tanh" in specgen("report", "r.json").output
    specgen("report", "r.json", "-o", "r.html")
    assert "Error along the layers of mine" in Path("r.html").read_text()


def test_explain_of_variants_that_agree_is_ok(specgen, tmp_path):
    write_spec(tmp_path, SPEC % "")
    assert specgen("explain", "spec.yaml").exit_code == 0
    assert specgen("repro", "spec.yaml", "--check", "explain", "-o", "r.py").exit_code == 3


@pytest.mark.parametrize(
    ("mine", "operator"),
    [
        (WRONG_LAYER, "sigmoid"),
        ('model: "put(model, nn.Identity())"', "tanh"),
        ('model: "put(model, Mine())"', "tanh_backward"),
        pytest.param(
            'backend: compile, options: "dict(backend=careless)"', "tanh", marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.slow
def test_a_repro_holds_the_guilty_region_alone(specgen, tmp_path, mine, operator):
    write_spec(tmp_path, SPEC % mine)
    done = specgen("repro", "spec.yaml", "--check", "explain", "-o", "bug/r.py")
    assert done.exit_code == 0, done.output
    text = Path("bug/r.py").read_text()
    assert f"{operator}" in text and "addmm" not in text and "Linear" not in text
    ran = subprocess.run([sys.executable, "bug/r.py"], capture_output=True, text=True)
    assert "Tensor-likes are not close" in ran.stderr

"""Each variant waits at a known place, for far longer than any noise."""

import pytest

PART = "explain/time"
SPEC = """
threads: 1
imports: [import time]
code: |
  def wait(x):
      end = time.thread_time() + 0.002
      while time.thread_time() < end:
          sum(range(500))
      return x

  class Copies(nn.Module):
      def forward(self, x):
          for _ in range(5):
              x = x.repeat(300, 1)[: len(x)].T.contiguous().T
          return x.relu()

  class Waits(nn.Module):
      def forward(self, x):
          return wait(x).relu()

  class Counts(nn.Module):
      def forward(self, x):
          sum(n * n for n in range(30000))
          return x.relu()

  class SlowBackward(torch.autograd.Function):
      forward = staticmethod(lambda ctx, x: x.clone())
      backward = staticmethod(lambda ctx, grad: wait(grad))

  class Later(nn.Module):
      def forward(self, x):
          return SlowBackward.apply(x).relu()

  def put(model, module):
      model[3] = module
      return model

  def by_hand(model, x):
      for layer in list(model)[::2]:
          x = F.linear(x, layer.weight, layer.bias)
          x = torch.stack([x] * 200).amax(0).clamp(min=0)
      return x
model: [{repeat: 3, layers: ["nn.Linear(64, 64)", nn.ReLU()]}]
inputs: {x: [64, 64]}
checks: {timing: {budget: 0.1, phases: [%s]}, explain: }
variants:
  first: {%s}
  mine: {%s}
"""


@pytest.mark.slow
def test_it_names_the_module_and_the_calls_that_it_has_more_of(run):
    found = run(SPEC % ("forward", "", 'model: "put(model, Copies())"')).one("mine", PART)
    first = found["metrics"]["places"][0]
    assert (found["status"], first["where"], first["calls"]["repeat"]) == ("pass", "3", 5)
    assert "x.repeat(300, 1)" in first["line"] and first["low"] > 0
    assert first["seconds"] > first["baseline_seconds"]


def test_a_gain_is_explained_too_and_python_is_a_cause(run):
    found = run(SPEC % ("forward", 'model: "put(model, Waits())"', "")).one("mine", PART)
    assert found["metrics"]["where"] == "3" and found["metrics"]["difference"] < 0
    assert "Python overhead" in found["metrics"]["places"][0]["told"]


@pytest.mark.slow
def test_python_that_is_costly_to_watch(run):
    found = run(SPEC % ("forward", "", 'model: "put(model, Counts())"')).one("mine", PART)
    assert found["metrics"]["where"] == "3" and "n * n" in found["metrics"]["line"]


@pytest.mark.slow
def test_such_python_outside_the_modules(run):
    mine = 'call: "model(x) if sum(n * n for n in range(30000)) else x"'
    found = run(SPEC % ("forward", "", mine)).one("mine", PART)
    assert found["metrics"]["where"] == "" and "n * n" in found["metrics"]["line"]


@pytest.mark.slow
def test_the_backward_has_places(run):
    found = run(SPEC % ("backward", "", 'model: "put(model, Later())"')).one("mine", PART)
    assert found["metrics"]["where"] == "3" and found["metrics"]["places"][0]["backward"]


@pytest.mark.slow
def test_a_function_is_aligned_with_modules_by_its_values(run):
    found = run(SPEC % ("forward", "", 'call: "by_hand(model, x)"')).one("mine", PART)
    first = found["metrics"]["places"][0]
    assert "torch.stack" in first["line"] and first["calls"]["relu"] == -3
    assert "addmm" not in first["calls"]


@pytest.mark.slow
def test_compiled_work_is_told_by_operator_with_its_graph_breaks(run):
    mine = 'model: "put(model, Waits())", backend: compile, options: {backend: eager}'
    found = run(SPEC % ("forward", "", mine)).one("mine", PART)
    assert found["status"] == "inconclusive"
    assert any("graph break" in cause for cause in found["metrics"]["causes"])

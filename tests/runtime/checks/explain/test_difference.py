"""Each variant has a mistake at a known place."""

import json

import pytest

PART = "explain/difference"


def wheres(found, variant):
    return [place["where"] for place in found.metric(variant, PART, "places")]


BLOCKS = """
code: |
  class Block(nn.Module):
      def __init__(self):
          super().__init__()
          self.norm, self.up, self.act = nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU()
          self.down, self.shared = nn.Linear(64, 32), nn.Tanh()

      def forward(self, x):
          return self.shared(x + self.shared(self.down(self.act(self.up(self.norm(x))))))

  class Unnormed(Block):
      def forward(self, x):
          self.norm(x)
          return self.shared(x + self.shared(self.down(self.act(self.up(x)))))

  class Split(nn.Module):
      def __init__(self, linear):
          super().__init__()
          self.weight, self.bias = linear.weight, linear.bias

      def forward(self, x):
          return sum(a @ b.T for a, b in zip(x.split(8, 1), self.weight.split(8, 1))) + self.bias

  class Call(nn.Module):
      def __init__(self, function):
          super().__init__()
          self.function = function

      def forward(self, x):
          return self.function(x)

  class SecondTime(nn.Module):
      calls = 0

      def forward(self, x):
          self.calls += 1
          return x.tanh() if self.calls & 1 else x.sin()

  class Straight(torch.autograd.Function):
      forward = staticmethod(lambda ctx, x: F.gelu(x))
      backward = staticmethod(lambda ctx, grad: grad)

  class Doubled(torch.autograd.Function):
      @staticmethod
      def forward(ctx, x):
          ctx.save_for_backward(x)
          return F.gelu(x)

      @staticmethod
      def backward(ctx, grad):
          return -2 * torch.ops.aten.gelu_backward(grad, *ctx.saved_tensors)

  def one_element(x):
      y = F.gelu(x)
      y[3, 5] += 0.1
      return y

  def through_numpy(x):
      return torch.from_numpy(F.gelu(x).numpy() * 1.01)

  def put(model, **changes):
      for path, module in changes.items():
          model.set_submodule(path[1:].replace("_", "."), module)
      return model

  def everywhere(model, name, make):
      for block in model:
          setattr(block, name, make(getattr(block, name)))
      return model

  def recast(model):
      model[2].__class__ = Unnormed
      return model

  def scaled(model):
      model[3].up.weight.data[7] *= 1.5
      return model
model: nn.Sequential(*[Block() for _ in range(5)])
inputs:
  x: [16, 32]
checks:
  equivalence: {gradients: %s}
  explain:
variants:
  plain:
  mine:
    model: %s
"""
FORWARD = {
    "put(model, _2_act=nn.ReLU(inplace=True))": ["2.act"],
    "put(model, _2_act=Call(torch.neg))": ["2.act"],
    "put(model, _0_norm=nn.Identity())": ["0.norm"],
    "put(model, _4_shared=Call(torch.rand_like))": ["4.shared"],
    "put(model, _1_norm=nn.LayerNorm(32, eps=1e-3))": ["1.norm"],
    "put(model, _1_shared=SecondTime())": ["1.shared"],
    "put(model, _1_act=Call(one_element))": ["1.act"],
    "put(model, _1_act=Call(through_numpy))": ["1.act"],
    "put(model, _1_act=Call(lambda x: F.gelu(x).T.reshape(x.shape)))": ["1.act"],
    "put(model, _1_act=Call(lambda x: F.gelu(x) / 0))": ["1.act"],
    "put(model, _3_act=Call(lambda x: F.gelu(x.half().float())))": ["3.act"],
    "put(model, _1_act=nn.SiLU(), _3_norm=nn.RMSNorm(32))": ["1.act", "3.norm"],
    "scaled(put(model, _1_act=nn.SiLU()))": ["1.act", "3.up"],
    "put(everywhere(model, 'down', Split), _3_act=nn.GELU('tanh'))": ["3.act"],
    "everywhere(model, 'act', lambda _: nn.SiLU())": [f"{n}.act" for n in range(5)],
    "recast(model)": ["2"],
}
BACKWARD = {
    "put(model, _2_act=Call(Straight.apply))": ["2.act"],
    "put(model, _1_act=Call(Doubled.apply), _3_act=Call(Doubled.apply))": ["3.act", "1.act"],
}


@pytest.mark.parametrize("model", [*FORWARD, *BACKWARD])
@pytest.mark.sampled
@pytest.mark.one_in(4)
def test_it_names_each_place_that_makes_an_error_and_no_other(run, model):
    found = run(BLOCKS % (str(model in BACKWARD).lower(), f'"{model}"'))
    assert wheres(found, "mine") == (FORWARD | BACKWARD)[model]
    assert found.status("mine", PART) == "pass"
    assert found.metric("mine", PART, "places")[0]["backward"] == (model in BACKWARD)


def test_it_tells_the_argument_that_differs(run):
    found = run(BLOCKS % ("false", "put(model, _1_norm=nn.LayerNorm(32, eps=1e-3))"))
    assert "native_layer_norm has eps=0.001 for the baseline's 1e-05" in found.printed
    errors = dict(found.metric("mine", PART, "errors"))
    assert errors["0.down"] == 0 < errors["1.norm"] and errors["4.down"] > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_cut_backward_is_never_put_down_to_another_layer(run):
    found = run(BLOCKS % ("true", '"put(model, _2_act=Call(lambda x: F.gelu(x).detach()))"'))
    assert found.status("mine", PART) == "inconclusive" or wheres(found, "mine")[0] in (
        "2",
        "2.act",
    )


def test_with_nothing_to_explain_it_gives_nothing(run):
    found = run(BLOCKS % ("true", "everywhere(model, 'down', Split)"), "--strict")
    assert found.code == 0 and not found.find("mine", PART)


def test_a_folded_norm_is_not_blamed_for_its_name(run):
    found = run("""
        code: |
          def fold(model):
              for index in (0, 3):
                  model[index] = nn.utils.fuse_conv_bn_eval(model[index], model[index + 1])
                  model[index + 1] = nn.Identity()
              model[5] = nn.LeakyReLU()
              return model

          def norm():
              made = nn.BatchNorm2d(8)
              made.running_var.uniform_(0.5, 2), made.running_mean.normal_()
              return made
        model:
          - repeat: 3
            layers: ["nn.Conv2d(8, 8, 3)", norm(), nn.ReLU(True)]
        inputs: {x: [2, 8, 12, 12]}
        variants: {plain: , mine: {model: fold(model)}}
        checks: {equivalence: , explain: }
        """)
    assert wheres(found, "mine") == ["5"]


ATTENTION = """
code: |
  def plain(q, k, v):
      return F.scaled_dot_product_attention(q, k, v).relu().sum(1)

  def by_hand(q, k, v, scale=0.25, axis=-1, flips=False):
      scores = q @ k.mT
      scaled = scores * scale
      weights = scaled.softmax(axis)
      weights = weights.mT if flips else weights
      mixed = weights @ v
      kept = mixed.clamp(min=0)
      return kept.sum(1)

  def merged(q, k, v, is_right):
      mixed = F.scaled_dot_product_attention(q, k, v)
      mixed = mixed.transpose(1, 2) if is_right else mixed
      joined = mixed.reshape(2, 8, 48)
      return joined.tanh()

  def in_pieces(q, k, v):
      out = torch.empty_like(q)
      for index in range(len(q)):
          out[index] = F.scaled_dot_product_attention(q[index], k[index], v[index])
      out.sub_(0.01)
      return out.relu().sum(1)
inputs: {q: [2, 3, 8, 16], k: [2, 3, 8, 16], v: [2, 3, 8, 16]}
checks: {equivalence: , explain: }
variants:
  first: {call: "%s"}
  mine: {call: "%s"}
"""


@pytest.mark.parametrize(
    ("first", "mine", "line"),
    [
        ("by_hand(q, k, v)", "by_hand(q, k, v, scale=0.3)", "scaled = scores * scale"),
        ("by_hand(q, k, v)", "by_hand(q, k, v, axis=-2)", "weights = scaled.softmax(axis)"),
        ("merged(q, k, v, True)", "merged(q, k, v, False)", "joined = mixed.reshape(2, 8, 48)"),
        (
            "by_hand(q, k, v)",
            "by_hand(q, k, v, flips=True)",
            "weights = weights.mT if flips else weights",
        ),
        ("plain(q, k, v)", "in_pieces(q, k, v)", "out.sub_(0.01)"),
    ],
)
@pytest.mark.sampled
def test_plain_functions_are_aligned_by_their_values(run, first, mine, line):
    found = run(ATTENTION % (first, mine))
    assert (found.status("mine", PART), found.metric("mine", PART, "line")) == ("pass", line)


def test_it_starts_from_a_counterexample(run):
    found = run("""
        code: |
          class Naive(nn.Module):
              def forward(self, x):
                  return x.exp() / x.exp().sum(-1, keepdim=True)

          def swap(model):
              model[1] = Naive()
              return model
        model: ["nn.Linear(8, 8)", nn.Softmax(-1), "nn.Linear(8, 8)"]
        inputs: {x: [4, 8]}
        variants: {plain: , mine: {model: swap(model)}}
        checks: {equivalence: , stress: {parts: [values]}, explain: }
        """)
    assert found.status("mine") == "pass" and wheres(found, "mine") == ["1"]
    assert found.metric("mine", PART, "told")[0].startswith("with x ")


TRAINING = """
model: ["nn.Linear(8, 16)", nn.Tanh(), "nn.Linear(16, 4)"]
inputs: {x: [8, 8]}
train:
  loss: output.square().mean()
  optimizer: torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
variants:
  plain:
  mine:
    train: {%s}
checks: {equivalence: , explain: }
"""


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ('optimizer: "torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)"', "alpha=-0.02"),
        ('optimizer: "torch.optim.SGD(model.parameters(), 0.01, momentum=0.8)"', "other=0.8"),
        ('optimizer: "torch.optim.SGD(model.parameters(), 0.01001, momentum=0.9)"', "-0.01001"),
        ("loss: output.square().sum()", "sum"),
    ],
)
@pytest.mark.sampled
def test_training_steps(run, change, told):
    found = run(TRAINING % change)
    assert found.status("mine", PART) == "pass"
    assert told in found.metric("mine", PART, "places")[0]["told"]
    assert ("made in the optimizer" in found.printed) == change.startswith("optimizer")


def test_statistics_that_a_norm_keeps(run):
    found = run("""
        mode: train
        model: ["nn.Linear(4, 4)", nn.BatchNorm1d(4)]
        inputs: {x: [8, 4]}
        variants: {plain: , mine: {model: 'setattr(model[1], "momentum", 0.2) or model'}}
        checks: {equivalence: , explain: }
        """)
    assert wheres(found, "mine") == ["1"] and "momentum=0.2" in found.printed


def test_a_lossy_variant_has_its_layers_ranked(run):
    found = run("""
        code: |
          def coarsen(model):
              for index, step in ((0, 1e-4), (2, 1e-2), (4, 1e-3)):
                  model[index].weight.data.div_(step).round_().mul_(step)
              return model
        model: [{repeat: 4, layers: ["nn.Linear(32, 32)", nn.Tanh()]}]
        inputs: {x: [8, 32]}
        variants: {plain: , mine: {model: coarsen(model), lossy: true}}
        checks: {explain: }
        """)
    assert wheres(found, "mine") == ["2", "4", "0"]


COMPILED = """
code: |
  def careless(graph, inputs):
      for node in graph.graph.nodes:
          if node.target is F.silu:
              node.target, node.kwargs = torch.relu, {}
      graph.recompile()
      return graph

  def work(x):
      y = x.cos() + 1
      z = F.silu(y - 1.5)
      return z.cumsum(0) * y

  class Branch(nn.Module):
      def forward(self, x):
          return x * torch.compiler.is_compiling()
inputs: {x: [4, 8]}
checks: {equivalence: , explain: }
variants:
  plain:
  mine: {backend: compile, options: "dict(backend=careless)"}
"""
NESTED = """model: nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Tanh(), %s), nn.Linear(8, 8))"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "where", "operator", "stage"),
    [
        (NESTED % "nn.SiLU()", "1.1", "silu", "the compiler, careless"),
        (NESTED % "Branch()", "1.1", "", "Dynamo"),
        ("call: work(x)", "", "silu", "the compiler, careless"),
    ],
)
def test_a_backend_is_narrowed_to_a_stage_and_a_part(run, rest, where, operator, stage):
    found = run(COMPILED + rest).one("mine", PART)
    assert found["status"] == "pass"
    assert [found["metrics"][k] for k in ("where", "operator", "stage")] == [where, operator, stage]


def test_a_mistake_under_a_backend_is_still_the_users_own(run):
    found = run(BLOCKS % ("false", "put(model, _2_act=nn.ReLU())") + "    backend: trace\n")
    assert wheres(found, "mine") == ["2.act"] and not found.metric("mine", PART, "stage")


def test_a_failed_equivalence_ends_with_the_command_that_explains_it(run):
    text = BLOCKS % ("false", "put(model, _2_act=nn.ReLU())")
    assert "specgen explain" not in run(text).printed
    lines = run(text.replace("  explain:\n", "")).printed.splitlines()
    assert lines[-2].endswith("specgen explain spec.yaml --variant mine")


@pytest.mark.parametrize(
    "lines",
    [
        ["y = h.numpy()", "y = np.tanh(y) * 1.01", "t = x * 2", "z = torch.from_numpy(y)"],
        ["y = h.tolist()", "y = np.tanh(np.float32(y)) * 1.01", "z = torch.tensor(y)"],
        ["z = h.tanh()", "y = z.numpy()", "y[3, 5] *= 1.01"],
        ["y = np.tanh(h.numpy())", "y = y * 1.01", "z = torch.from_dlpack(y)"],
        ["n = x.abs().max().item()", "n = n / n * 1.01", "z = h.tanh() * n"],
    ],
)
def test_a_fault_made_outside_torch_is_not_put_down_to_an_innocent_line(run, lines):
    code = "def mine(x):\n  " + "\n  ".join(["h = x.cos()", *lines, "return z.exp().sum(0)"])
    variants = {"plain": {"call": "x.cos().tanh().exp().sum(0)"}, "mine": {"call": "mine(x)"}}
    spec = {"imports": ["import numpy as np"], "code": code, "inputs": {"x": [32, 32]}}
    found = run(
        json.dumps(spec | {"variants": variants, "checks": {"equivalence": {}, "explain": {}}})
    )
    (place,) = found.metric("mine", PART, "places")
    assert place["unseen"] and not place["line"] and "could not be seen" in found.printed
    assert any("1.01" in line for line in place["lines"])

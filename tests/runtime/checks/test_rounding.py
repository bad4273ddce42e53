"""What the judge gathers: whole runs, on faults that a wide tolerance lets through."""

import pytest
import torch

from specgen.runtime.checks.equivalence.noise import Noise

ROTARY = """
    code: |
      def rotate(q, guard):
          speeds = 10000 ** -(torch.arange(32) / 32)
          with torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu") and not guard):
              angles = torch.arange(len(q)).float()[:, None] @ speeds[None]
          return q * angles.cos()
    inputs: {q: [4096, 32]}
    call: rotate(q, False)
    variants:
      plain:
      unguarded: {autocast: bfloat16}
      guarded: {autocast: bfloat16, call: "rotate(q, True)"}
    checks: {equivalence: }
    """
AMSGRAD = """
    code: |
      class Forgetful(torch.optim.Adam):
          def step(self):
              super().step()
              for state in self.state.values():
                  state["max_exp_avg_sq"].zero_()
    model: ["nn.Linear(16, 32)", nn.Tanh(), "nn.Linear(32, 4)"]
    inputs: {x: [32, 16], target: [32, 4]}
    call: model(x)
    train:
      loss: F.mse_loss(output, target)
      optimizer: torch.optim.Adam(model.parameters(), amsgrad=True)
    variants:
      loop:
      fused: {train: {optimizer: "torch.optim.Adam(model.parameters(), amsgrad=True, fused=True)"}}
      forgets: {train: {optimizer: "Forgetful(model.parameters(), amsgrad=True)"}}
    checks: {equivalence: %s}
    """
ATTENTION = """
    params: {length: 16}
    inputs: {q: [2, length, 32], k: [2, length, 32], v: [2, length, 32]}
    variants:
      textbook: {call: "(q @ k.mT / 32**0.5).softmax(-1) @ v"}
      fused: {call: "F.scaled_dot_product_attention(q[None], k[None], v[None])[0]"}
    checks: {equivalence: {gradients: true}, stress: {parts: [sizes]}}
    """


def test_a_precision_that_loses_the_output_fails_and_names_the_operator(run):
    done = run(ROTARY)
    assert (done.code, done.status("guarded"), done.status("unguarded")) == (1, "pass", "fail")
    assert "first lost in cos, at spec.yaml:6" in done.reason("unguarded")


def test_bfloat16_has_room_for_rounding_often_and_for_no_more(run):
    done = run("""
        dtype: bfloat16
        code: |
          def norm(x):
              return x * (x.square().mean(-1, True) + 1e-6).rsqrt()
          def spoil(y):
              flat = y.flatten().clone()
              flat[flat.abs().argsort()[len(flat) // 2]] *= 1.2
              return flat.view_as(y)
        inputs: {x: [64, 256]}
        variants:
          library: {call: "F.rms_norm(x, [256], None, 1e-6)"}
          often: {call: norm(x)}
          scaled: {call: norm(x) * 1.015}
          one: {call: spoil(norm(x))}
        checks: {equivalence: }
        """)
    assert [done.status(name) for name in ("often", "scaled", "one")] == ["pass", "fail", "fail"]
    assert done.metric("often", "equivalence/output", "resolution") > 0.002


@pytest.mark.exhaustive
def test_a_wrong_optimizer_state_is_followed_until_the_weights_show_it(run):
    done = run(AMSGRAD % "")
    assert done.status("fused", "equivalence/state") == "pass"
    assert done.status("forgets", "equivalence/state") == "fail"
    assert "before that, the optimizer's max_exp_avg_sq" in done.reason(
        "forgets", "equivalence/state"
    )
    assert run(AMSGRAD % "{optimizer_state: false}").code == 0


def test_a_loop_that_has_stopped_learning_fails(run):
    done = run("""
        model: nn.Linear(64, 64)
        inputs: {x: [32, 64]}
        train:
          loss: (output.float() - 1).square().mean()
          optimizer: torch.optim.SGD(model.parameters(), 3e-3)
        variants: {plain: , half: {dtype: bfloat16}}
        checks: {equivalence: {steps: 10}}
        """)
    assert done.code == 1 and "loss: it changes by" in done.reason("half")


@pytest.mark.slow
def test_a_gradient_that_is_zero_in_one_form_alone_is_no_alarm(run):
    assert run(ATTENTION, "--set", "length=1", "--check", "equivalence").code == 0
    assert run(ATTENTION).status("fused", "stress/sizes") == "pass"


def test_sizes_alone_do_not_answer_for_values(run):
    spec = """
        params: {n: 16}
        inputs: {x: [n]}
        variants: {stable: {call: x.softmax(0)}, naive: {call: x.exp() / x.exp().sum()}}
        checks: {stress: {parts: [%s]}}
        """
    assert run(spec % "sizes").status("naive", "stress/sizes") == "pass"
    assert run(spec % "sizes, values").status("naive", "stress/values") == "fail"


def test_a_few_near_ties_do_not_excuse_a_step_everywhere(run):
    done = run("""
        inputs: {x: [512, 512]}
        variants:
          nearest: {call: (x * 1000).round()}
          also: {call: (x / 0.001).round()}
          down: {call: (x * 1000).floor()}
        checks: {equivalence: }
        """)
    assert (done.status("also"), done.status("down")) == ("pass", "fail")


def test_a_param_named_resolution_keeps_its_meaning(run):
    done = run("""
        params: {resolution: 8}
        inputs: {x: [resolution]}
        variants: {a: {call: x * 2}, b: {call: x + x}}
        checks: {equivalence: {assert: [len(output) == resolution]}}
        """)
    assert done.code == 0 and done.metric("b", "equivalence/output", "resolution") < 1e-5


@pytest.mark.parametrize(("top", "own"), [("dtype: bfloat16", ""), ("", "autocast: bfloat16, ")])
def test_a_float32_loss_of_16_bit_work_is_held_to_what_rounding_does_to_it(run, top, own):
    done = run(f"""
        {top}
        model: nn.Linear(64, 1000)
        inputs: {{x: [256, 64], y: {{shape: [256], dtype: int64, range: [0, 1000]}}}}
        variants:
          plain: {{call: "F.cross_entropy(model(x).float(), y)"}}
          halves: {{{own}call: "F.cross_entropy(torch.cat([*map(model, x.chunk(2))]).float(), y)"}}
          miscounted: {{{own}call: "F.cross_entropy(model(x).float(), y, reduction='sum') / 255"}}
        checks: {{equivalence: }}
        """)
    assert (done.status("halves"), done.status("miscounted")) == ("pass", "fail")


def test_a_resolution_that_is_asserted_on_is_measured(run):
    spec = """
        inputs: {x: [64, 64]}
        variants: {a: {call: x.inverse()}, b: {call: x.inverse() * (1 + %s)}}
        checks: {equivalence: %s}
        """
    assert "resolution >=" in run(spec % (0, "")).results[0]["summary"]
    resolution = run(spec % (0, "{assert: [resolution < 1]}")).results[0]["metrics"]["resolution"]
    assert [run(spec % (resolution * k, "")).status("b") for k in (0.1, 2)] == ["pass", "fail"]


def test_rounding_outside_torch_is_measured_by_float64(run):
    done = run("""
        inputs: {x: [256]}
        variants:
          a: {call: x.numpy() + 1000 - 1000}
          b: {call: x.numpy() + 1500 - 1500}
          wrong: {call: x.numpy() + 1500 - 1499.999}
        checks: {equivalence: }
        """)
    assert (done.status("b"), done.status("wrong")) == ("pass", "fail")


def test_noise_leaves_counts_and_their_offsets_alone():
    """A mixture of experts cuts its rows by them."""
    experts = torch.arange(4000.0) % 8
    for seed in range(8):
        with Noise(seed).watching():
            offsets = torch.histc(experts, 8, 0, 7).cumsum(0, dtype=torch.int32)
        assert offsets.tolist() == list(range(500, 4001, 500))

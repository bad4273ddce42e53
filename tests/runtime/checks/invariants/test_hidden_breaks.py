"""Faults that the spec's own size, weights or first steps do not show."""

import pytest

pytestmark = pytest.mark.slow


def test_a_leak_within_a_last_block_or_behind_a_gate_at_length_is_no_pass(run):
    done = run("""
        params: {length: 12}
        inputs: {x: [2, length]}
        model: nn.ParameterList([torch.zeros(())])
        code: |
          def in_last_block(x):
              whole = x.shape[1] // 16 * 16 or x.shape[1]
              return torch.cat([x[:, :whole], x[:, whole:].flip(1).cumsum(1).flip(1)], 1)
        variants:
          block: {call: in_last_block(x)}
          long: {call: "x + model[0] * x.flip(1) * (x.shape[1] > 32)"}
          training: {call: "x + model[0] * x.flip(1) * torch.is_grad_enabled()"}
        checks: {invariants: {causal: length}}
        """)
    found = [done.status(name, "invariants/causal") for name in ("block", "long", "training")]
    assert found == ["fail", "inconclusive", "inconclusive"]


def test_state_in_a_dict_that_a_checkpoint_loses_is_no_pass(run):
    done = run("""
        inputs: {x: [4, 3]}
        code: |
          class Counting(nn.Linear):
              def forward(self, x):
                  vars(self).setdefault("seen", {"calls": 0})["calls"] += 1
                  return super().forward(x) * (1 + (self.seen["calls"] > 50))
        model: Counting(3, 2)
        train: {loss: output.square().mean(), optimizer: "torch.optim.SGD(model.parameters(), 0.1)"}
        checks: {invariants: {resumed: true}}
        """)
    assert done.code == 3 and "loses seen['calls']" in done.reason("eager", "invariants/resumed")


def test_a_lone_parameter_of_ones_hides_no_term_of_the_gradient(run):
    done = run("""
        let: {w: "[torch.ones(3, requires_grad=True)]"}
        inputs: {x: [4, 3]}
        call: x + x.detach() * (w[0] - 1)
        checks: {invariants: {derivative: true}}
        """)
    assert done.status("eager", "invariants/derivative") == "fail"


def test_a_warm_up_hides_no_lost_decay(run):
    done = run("""
        inputs: {x: [8, 8]}
        model: nn.Linear(8, 4)
        train:
          loss: output.square().mean()
          optimizer: torch.optim.AdamW(model.parameters(), 1e-4)
          scheduler: "torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, n / 1000))"
        variants:
          usual:
          same:
          none: {train: {optimizer: "torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0)"}}
        checks: {equivalence: }
        """)
    assert [done.status(name, "equivalence/state") for name in ("same", "none")] == ["pass", "fail"]

"""On a small GPT-2 with random weights."""

import pytest

PART = "generation/generation"
SPEC = """
threads: 1
imports: ["from transformers import GPT2Config, GPT2LMHeadModel"]
code: |
  def small():
      config = GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2, initializer_range=0.2)
      model = GPT2LMHeadModel(config)
      model.transformer.h[0].mlp.c_fc.bias.data.normal_(0, 0.002)
      return model

  def zeroed(model):
      model.transformer.h[0].mlp.c_fc.bias.data.zero_()
      return model

  def dropped(model):
      del model.transformer.h[1]
      return model

  def own_loop(model, ids, pick=torch.argmax, forgets=False):
      cache, new = None, ids
      for _ in range(6):
          output = model(new, past_key_values=cache, use_cache=True)
          cache = None if forgets else output.past_key_values
          new = pick(output.logits[:, -1:], -1)
          ids = torch.cat([ids, new], 1)
      return ids
inputs: {ids: {shape: [2, 5], dtype: int64, range: [1, 50]}}
model: small()
call: model.generate(ids, max_new_tokens=6, do_sample=False, pad_token_id=0)
variants:
  library:
  no_cache:
    call: model.generate(ids, max_new_tokens=6, do_sample=False, pad_token_id=0, use_cache=False)
  own: {call: "own_loop(model, ids)"}
  half: {dtype: bfloat16}
  zeroed: {model: zeroed(model)}
  forgetful: {call: "own_loop(model, ids, forgets=True)"}
  contrary: {call: "own_loop(model, ids, torch.argmin)"}
  shallow:
    model: dropped(model)
    lossy: true
    checks: {generation: {assert: [kl.mean < 0.001]}}
checks: {generation: {budget: 0.01}}
"""


@pytest.mark.slow
def test_tokens_logits_and_times(run):
    found = run(SPEC)
    for name in ("no_cache", "own", "half"):
        result = found.one(name, PART)
        assert result["status"] == "pass" and result["metrics"]["checked"], name
        assert result["metrics"]["token_speedup_low"] < result["metrics"]["token_speedup"]
    assert found.metric("own", PART, "kl")["max"] < 1e-9 < found.metric("half", PART, "kl")["max"]
    assert found.metric("library", PART, "first_token_seconds") > 0
    # Its greedy tokens are the baseline's.
    assert (found.status("zeroed", PART), found.metric("zeroed", PART, "parted")) == ("fail", 0)
    assert found.metric("zeroed", PART, "tokens_per_second_speedup") is None
    forgetful = found.one("forgetful", PART)
    assert forgetful["status"] == "fail" and forgetful["metrics"]["near_tie"] is False
    assert forgetful["metrics"]["parts_at"] >= 1 and forgetful["metrics"]["top1"]["mean"] < 1
    assert "picks other tokens" in found.reason("contrary", PART)
    assert "kl.mean < 0.001 does not hold" in found.reason("shallow", PART)


def test_rounding_that_flips_a_near_tie_passes(run):
    found = run("""
        code: |
          def loop(model, x):
              return torch.stack([model(x).argmax(-1) for _ in range(3)], 1)

          def nudged(model):
              model.bias.data[1] += 1e-6
              return model

          def tied():
              model = nn.Linear(4, 8)
              model.weight.data[:2], model.bias.data[:2] = 0, 5
              return model
        inputs: {x: [1, 4]}
        model: tied()
        call: loop(model, x)
        variants: {plain: , mine: {model: nudged(model)}}
        checks: {generation: {budget: 0.01}}
        """).one("mine", PART)
    assert found["status"] == "pass"
    assert (found["metrics"]["parts_at"], found["metrics"]["near_tie"]) == (0, True)

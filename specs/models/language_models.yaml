# yaml-language-server: $schema=../../schema/spec.schema.json
description: Which tiny, random language models of transformers break a property that users rely on.
params: {batch: 2, length: 12}
# For all of them: tests/benchmarks/language_models.py
sweep:
  kind: [llama, bloom, camembert, data2vec-text, cpmant, falcon_mamba]
imports:
  - import transformers
code: |
  transformers.logging.set_verbosity_error()
  TINY = dict(
      vocab_size=128, hidden_size=64, intermediate_size=64, num_hidden_layers=4,
      num_attention_heads=4, num_key_value_heads=4, head_dim=16, moe_intermediate_size=32,
      num_experts=4, num_local_experts=4, n_routed_experts=4, num_experts_per_tok=2,
      pad_token_id=0, bos_token_id=1, eos_token_id=2, initializer_range=0.1, is_decoder=True,
      sliding_window=5, chunk_size=8, mamba_chunk_size=8, mamba_d_state=8, state_size=8,
  )

  def tiny(kind):
      usual = transformers.AutoConfig.for_model(kind)
      given = {k: v for k, v in TINY.items() if getattr(usual, k, None) is not None}
      config = transformers.AutoConfig.for_model(kind, **given)
      with torch.device("meta"):
          if transformers.AutoModelForCausalLM.from_config(config).num_parameters() > 2e7:
              raise MemoryError("it has no tiny form")
      return transformers.AutoModelForCausalLM.from_config(config)

  def logits(model, ids, mask, positions):
      # As users call it: a mask for padding, and positions for that or for packed documents.
      given = {} if mask.all() else {"attention_mask": mask}
      if given or not positions.eq(torch.arange(ids.shape[1])).all():
          given["position_ids"] = positions
      return model(ids, use_cache=False, **given).logits

  def with_cache(model, ids, cache):
      output = model(ids, past_key_values=cache, use_cache=True)
      return output.logits, output.past_key_values
inputs:
  ids: {shape: [batch, length], dtype: int64, range: [3, 128]}
  mask: {shape: [batch, length], dtype: int64, fill: ones}
  positions: (mask.cumsum(1) - 1).clamp(min=0)
model: tiny(kind)
call: logits(model, ids, mask, positions)
threads: 1
variants:
  tiny:
    known_failures:
      - part: packed
        when: kind in ("bloom", "falcon_mamba", "cpmant")
        reason: it takes no position_ids and swallows them, so a document sees those before it
      - part: packed
        when: kind in ("camembert", "data2vec-text")
        reason: its own positions start after the padding's index, and not at 0
      - part: padded
        when: kind in ("camembert", "data2vec-text")
        reason: its own positions start after the padding's index, and not at 0
      - part: causal
        when: kind == "cpmant"
        reason: it marks the whole input as context, within which attention goes both ways
      - part: padded
        when: kind == "cpmant"
        reason: it makes its own mask, and takes only the id 0 for padding
      - part: incremental
        when: kind == "cpmant"
        reason: it wants the whole sequence in each step, and cuts off the cached part itself
      - part: incremental
        when: kind == "falcon_mamba"
        reason: it swallows past_key_values, and so starts each piece anew
checks:
  invariants:
    independent: batch
    causal: length
    padded: {along: length, mask: mask, sides: [left]}
    packed: length
    incremental: {along: length, call: "with_cache(model, ids, state)"}
    trials: 8

# yaml-language-server: $schema=../../schema/spec.schema.json
description: Generating with distilgpt2, with and without its cache, and in bfloat16.
params:
  name: distilbert/distilgpt2
  tokens: 16
  prompts: 4
imports:
  - from transformers import AutoModelForCausalLM, AutoTokenizer
code: |
  def greedy(model, ids, tokens, use_cache=True):
      end = model.config.eos_token_id
      return model.generate(
          ids, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=end, use_cache=use_cache
      )
let:
  tokenizer: AutoTokenizer.from_pretrained(name)
data:
  text: (spec_folder / "sentences.txt").read_text("utf-8-sig").splitlines()[:prompts]
inputs:
  ids: tokenizer(text, return_tensors="pt").input_ids
model: AutoModelForCausalLM.from_pretrained(name)
call: greedy(model, ids, tokens)
variants:
  cached:
  uncached:
    call: greedy(model, ids, tokens, use_cache=False)
  bfloat16:
    dtype: bfloat16
    lossy: true
    checks:
      generation: {assert: [kl.mean < 0.05]}
checks:
  generation:
choose: {maximize: generation.tokens_per_second}

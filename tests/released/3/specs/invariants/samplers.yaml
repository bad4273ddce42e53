# yaml-language-server: $schema=../../schema/spec.schema.json
description: Two ways to sample a token, which draw other tokens from one seed.
inputs: {logits: [4, 50]}
threads: 1
variants:
  multinomial: {call: "logits.softmax(-1).multinomial(1)[:, 0]"}
  gumbel: {call: (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)}
  shared_noise:
    call: (logits - torch.empty(50).exponential_().log()).argmax(-1)
    known_failures:
      - reason: all rows get the same noise
checks:
  distribution:

# yaml-language-server: $schema=../../schema/spec.schema.json
description: Causal attention by hand against torch's fused kernel, over paired shapes.
params:
  batch: 2
sweep:
  - {length: [64, 256], width: [32]}
  - {length: [128], width: [64]}
where: batch * length <= 4096
let:
  scale: 1 / math.sqrt(width)
inputs:
  q: &heads [batch, 4, length, width]
  k: *heads
  v: *heads
  future: torch.ones(length, length, dtype=torch.bool).triu(1)
variants:
  by_hand:
    call: (q @ k.mT * scale).masked_fill(future, -math.inf).softmax(-1) @ v
  fused:
    call: F.scaled_dot_product_attention(q, k, v, is_causal=True)
checks:
  equivalence:
    gradients: true
    assert:
      - output.shape == q.shape
  timing: {budget: 0.5}

# yaml-language-server: $schema=../../schema/spec.schema.json
description: A cache that is right token by token, and wrong for a second chunk.
params: {batch: 2, length: 12}
code: |
  class Attention(nn.Linear):
      def forward(self, x, past=None):
          q, new = super().forward(x).split([16, 32], -1)
          seen = new if past is None else torch.cat([past, new], 1)
          k, v = seen.chunk(2, -1)
          return F.scaled_dot_product_attention(q, k, v, is_causal=x.shape[1] > 1), seen
inputs: {x: [batch, length, 16]}
model: Attention(16, 48)
call: model(x)[0]
variants:
  mine:
    known_failures:
      - {part: incremental, reason: is_causal aligns its mask at the top left}
checks:
  invariants:
    causal: length
    independent: batch
    incremental: {along: length, call: "model(x, state)"}
    derivative: true

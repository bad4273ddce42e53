# yaml-language-server: $schema=../../schema/spec.schema.json
description: Three projections against one, with weights mapped and gradients compared.
params:
  batch: 64
  width: 128
code: |
  class Separate(nn.Module):
      def __init__(self, width):
          super().__init__()
          self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))

      def forward(self, x):
          return self.q(x), self.k(x), self.v(x)

  def joined(named, kind):
      return torch.cat([named[f"{head}.{kind}"] for head in "qkv"])
inputs:
  x: [batch, width]
variants:
  separate:
    model: Separate(width)
  fused:
    model: nn.Linear(width, 3 * width)
    weights: '{kind: joined(baseline, kind) for kind in ("weight", "bias")}'
    output: output.chunk(3, dim=-1)
checks:
  equivalence:
  timing: {phases: [forward, forward_backward]}

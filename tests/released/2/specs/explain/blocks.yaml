# yaml-language-server: $schema=../../schema/spec.schema.json
description: A model with one harmless rewrite and one mistake.
code: |
  class TwoHalves(nn.Linear):
      def forward(self, x):
          halves = zip(x.chunk(2, -1), self.weight.chunk(2, -1), strict=True)
          return sum(part @ weight.T for part, weight in halves) + self.bias

  class MyNorm(nn.LayerNorm):
      def forward(self, x):
          spread = (x.var(-1, keepdim=True) + self.eps).sqrt()
          return (x - x.mean(-1, keepdim=True)) / spread * self.weight + self.bias

  def rewrite(model):
      model[1][0].__class__ = TwoHalves
      model[5][2].__class__ = MyNorm
      return model
inputs:
  x: [32, 64]
model:
  - repeat: 8
    layers:
      - nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64))
variants:
  plain:
  mine:
    model: rewrite(model)
    known_failures:
      - {part: output, reason: torch.var divides by n - 1}
checks:
  equivalence:
  explain:

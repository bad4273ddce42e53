# yaml-language-server: $schema=../../schema/spec.schema.json
description: A transformer in which one linear layer works through its batch piece by piece.
threads: 1
code: |
  class Piecewise(nn.Linear):
      def forward(self, x):
          pieces = [F.linear(piece, self.weight, self.bias) for piece in x.unbind(1)]
          return torch.stack(pieces, 1)

  def rewrite(model):
      model.layers[4].linear2.__class__ = Piecewise
      return model
inputs:
  x: [4, 28, 128]
model: nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512), 6, enable_nested_tensor=False)
variants:
  plain:
  mine:
    model: rewrite(model)
checks:
  equivalence:
  timing:
  explain:

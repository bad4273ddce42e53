# yaml-language-server: $schema=../../schema/spec.schema.json
description: |
  Does SGD's fused kernel take the same steps as its plain loop? In torch 2.8 and 2.13 it leaves
  bfloat16 weights on the CPU unchanged (pytorch/pytorch#191763), and in 2.14.1 it does not.
  Compare the two with `specgen run --python old=PATH --python new=PATH`.
sweep:
  dtype: [float32, bfloat16]
inputs:
  features: [32, 64]
model: nn.Linear(64, 32)
train:
  loss: output.square().mean()
  optimizer: torch.optim.SGD(model.parameters(), lr=0.5)
variants:
  loop:
  fused:
    train:
      optimizer: torch.optim.SGD(model.parameters(), lr=0.5, fused=True)
    known_failures:
      - when: dtype == torch.bfloat16 and torch.__version__ < (2, 14)
        reason: the fused kernel skips bfloat16 weights
checks:
  equivalence:

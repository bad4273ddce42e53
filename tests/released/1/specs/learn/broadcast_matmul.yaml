# yaml-language-server: $schema=../../schema/spec.schema.json
description: A broadcast matmul against the einsum that means the same.
sweep:
  batch: [64, 1024]
inputs:
  a: [3, 64, 64]
  b: [batch, 3, 64, 1]
variants:
  matmul:
    call: a @ b
  einsum:
    call: torch.einsum("hij,bhjk->bhik", a, b)
checks:
  equivalence:
  timing:

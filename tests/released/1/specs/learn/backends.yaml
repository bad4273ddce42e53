# yaml-language-server: $schema=../../schema/spec.schema.json
description: One small model on every backend, with a look inside each.
params:
  batch: 32
inputs:
  x: [batch, 64]
model:
  - repeat: 2
    layers:
      - nn.Linear(64, 64)
      - nn.GELU()
backends: [eager, script, trace, compile, export, aoti, fx, onnxruntime]
checks:
  equivalence:
  timing: {budget: 0.5}
  memory:
  profile:
  graph:

# yaml-language-server: $schema=../../schema/spec.schema.json
description: One stack of convolutions under several settings.
params:
  batch: 8
  depth: 2
threads: 1
inputs:
  image: [batch, 16, 32, 32]
model:
  - repeat: depth
    layers:
      - nn.Conv2d(16, 16, 3, padding=1)
      - nn.ReLU()
  - nn.MaxPool2d(2)
variants:
  plain:
  channels_last: {memory_format: channels_last}
  inference: {grad: inference}
  float64: {dtype: float64}
checks:
  equivalence: {trials: 2}
  timing: {budget: 0.5, flops: auto, items: batch}

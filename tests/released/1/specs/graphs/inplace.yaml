# yaml-language-server: $schema=../../schema/spec.schema.json
description: An FX graph, rewritten to reuse its dead intermediates.
inputs:
  x: [4, 10]
model:
  - nn.Linear(10, 10)
  - nn.ReLU()
  - nn.Linear(10, 10)
  - nn.Sigmoid()
variants:
  eager:
  inplace: {backend: fx, options: {inplace: true}}
checks:
  equivalence: {rtol: 0, atol: 0, strides: true}
  graph:
    assert:
      - '"inplace=True" in code.replace(" ", "")'
      - '"out=" in code.replace(" ", "")'

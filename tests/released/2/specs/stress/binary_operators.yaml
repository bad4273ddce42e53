# yaml-language-server: $schema=../../schema/spec.schema.json
description: Inputs on which stress found an exported binary operator wrong, shrunk.
sweep:
  - {op: [atan2], second: [-0.0]}
  - {op: [logaddexp], second: [100.0]}
inputs:
  x: {shape: [1], fill: -1}
  y: {shape: [1], fill: second}
model: getattr(torch, op)
variants:
  eager:
  onnxruntime:
    backend: onnxruntime
    known_failures:
      - {when: op == "atan2", reason: it divides by a negative zero and gets the other sign}
      - {when: op == "logaddexp", reason: it overflows in exp}
checks:
  equivalence:

# yaml-language-server: $schema=../../schema/spec.schema.json
description: Inputs on which stress found a backend off torch's own operator, shrunk.
sweep:
  - {op: [elu, selu, expm1, log1p], scale: [0.001]}
  - {op: [erf], scale: [0.01]}
  - {op: [logsigmoid], scale: [100]}
inputs:
  x: scale * torch.linspace(-2, 2, 64)
model: getattr(F, op, None) or getattr(torch, op)
variants:
  eager:
  compile:
    backend: compile
    known_failures:
      - when: op == "erf" or (op in ("elu", "selu", "expm1") and torch.__version__ < (2, 14))
        reason: its vector code loses relative precision near zero
  onnxruntime:
    backend: onnxruntime
    known_failures:
      - when: op in ("elu", "selu", "expm1", "log1p")
        reason: it adds or subtracts 1, and so loses relative precision near zero
      - when: op == "logsigmoid"
        reason: it takes the log of a sigmoid that has underflowed
checks:
  equivalence:

# yaml-language-server: $schema=../../schema/spec.schema.json
description: Adding float64 in place to float32, which functionalisation must not promote.
inputs:
  x: [8]
  y: {shape: [8], dtype: float64}
call: x.cos().add_(y).sin()
variants:
  eager:
  aot_eager: {backend: compile, options: {backend: aot_eager}}
checks:
  equivalence:
    assert: [output.dtype == torch.float32]

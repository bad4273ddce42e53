# yaml-language-server: $schema=../../schema/spec.schema.json
description: The arguments that a convolution really gets, in both grad modes.
include: [conv_block.py]
code: |
  NAMES = "input weight bias stride padding dilation transposed output_padding groups"
memory_format: channels_last
inputs:
  x: [8, 3, 64, 64]
model: conv_block()
variants:
  no_grad:
    checks:
      operators:
        assert:
          - list(calls) == ["convolution"]
          - list(calls["convolution"][0]) == NAMES.split()
          - calls["convolution"][0]["input"]["stride"] == [12288, 1, 192, 3]
  inference:
    grad: inference
    checks:
      operators:
        assert: ['list(calls) == ["conv2d"]']
checks:
  operators: {match: ^conv}

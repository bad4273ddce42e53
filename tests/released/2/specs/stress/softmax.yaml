# yaml-language-server: $schema=../../schema/spec.schema.json
description: Three softmax kernels that all agree on normal values of this shape.
params: {rows: 8, columns: 128}
code: |
  def blocked(x, blocks):
      top = x.amax(-1, keepdim=True)
      total = sum((x[:, 32 * i : 32 * i + 32] - top).exp().sum(-1, True) for i in range(blocks))
      return (x - top).exp() / total
inputs:
  x: [rows, columns]
variants:
  library:
    call: x.softmax(-1)
  blocks:
    call: blocked(x, math.ceil(columns / 32))
  whole_blocks:
    call: blocked(x, max(1, columns // 32))
    known_failures:
      - {part: sizes, reason: the last block is dropped}
  unshifted:
    call: x.exp() / x.exp().sum(-1, keepdim=True)
    known_failures:
      - {part: values, reason: exp overflows}
checks:
  equivalence:
  stress:

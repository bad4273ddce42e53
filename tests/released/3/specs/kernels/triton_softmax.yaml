# yaml-language-server: $schema=../../schema/spec.schema.json
description: A Triton kernel that gives the right values, and reads memory that is not its own.
params: {rows: 4, columns: 64}
include: [row_softmax.py]
inputs: {x: [rows, columns]}
variants:
  torch: {call: x.softmax(-1)}
  mine:
    call: softmax(x)
    known_failures: [{part: bounds, reason: its load has no mask}]
checks:
  equivalence:
  stress: {trials: 8}

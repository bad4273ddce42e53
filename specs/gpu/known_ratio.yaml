# yaml-language-server: $schema=../../schema/spec.schema.json
description: One matmul against the same one twice, so that the true speed-up is 2.
params:
  size: 256
devices: [cpu, cuda]
inputs:
  x: [size, size]
variants:
  twice: {call: "(x @ x, x @ x)[1]"}
  once: {call: x @ x}
checks:
  equivalence:
  timing:
    clock: device
    min_speedup: 1.2 if device.type == "cuda" else None
    flops: auto
    bytes: auto
    items: size
    roofline: true

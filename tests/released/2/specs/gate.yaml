path: .
imports: [import gated]
inputs: {x: [64, 512]}
call: gated.rms_norm(x)
threads: 1
checks:
  timing: {min_speedup: 0.95}

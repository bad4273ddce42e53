description: Which precision should serve this MLP?
threads: 1
data:
  length: range(4, 24)
inputs:
  x: [length, 64]
model:
  - nn.Linear(64, 128)
  - nn.GELU()
  - nn.Linear(128, 16)
variants:
  float32:
  bfloat16: {dtype: bfloat16, lossy: true}
  traced: {backend: trace}
checks:
  equivalence:
  quality:
    metrics: {cosine: }
    assert: [cosine.min > 0.99]
  latency:
  memory: {footprint: true}
choose: {minimize: latency.p99}

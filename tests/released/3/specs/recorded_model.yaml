inputs: {x: [2, 4]}
model: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh())
threads: 1
checks:
  equivalence: {gradients: true}
  stress: {parts: [values, calls], trials: 1}
  quality: {trials: 2}
  memory:

# yaml-language-server: $schema=../../schema/spec.schema.json
description: One SGD loop, written in five styles from functorch to torch.compile.
seed: 16
params:
  steps: 1000
  rate: 1.0
inputs:
  x: [16, 64]
model:
  - repeat: 8
    layers:
      - nn.Linear(64, 64, bias=False)
train:
  loss: output.square().sum()
  style: functorch
  update: weight - rate * grad
  fresh_inputs: true
variants:
  functorch:
  nnc_jit: {backend: nnc}
  script:
    backend: script
    wrap: model
    train:
      optimizer: torch.optim.SGD(model.parameters(), lr=rate)
  func:
    train: {style: func}
  compiled:
    backend: compile
    options: {fullgraph: true}
    train: {style: func}
checks:
  equivalence: {steps: steps}
  timing:
  loss_curve: {steps: steps, log_every: 200}
  graph:

inputs: {x: [2, 4]}
model: nn.Sequential(nn.Linear(4, 4), nn.Tanh())
train:
  loss: output.square().mean()
  optimizer: torch.optim.SGD(model.parameters(), 0.1)
  fresh_inputs: true
threads: 1
checks:
  equivalence:

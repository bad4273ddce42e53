# yaml-language-server: $schema=../../schema/spec.schema.json
description: Micro-batches with unequal counts of labels, whose mean losses are averaged.
params: {batch: 8}
inputs:
  x: [batch, 16]
  labels: torch.randint(4, [batch]).masked_fill(torch.arange(batch) % 3 == 2, -100)
model: nn.Linear(16, 4)
call: model(x)
train:
  loss: F.cross_entropy(output, labels)
  optimizer: torch.optim.SGD(model.parameters(), 0.1)
  scheduler: torch.optim.lr_scheduler.StepLR(optimizer, 2)
variants:
  whole:
  averaged:
    train:
      accumulate: {batch: 4}
      loss: F.cross_entropy(output, labels) / 4
    known_failures:
      - reason: a mean of means is not the mean
checks:
  equivalence:

# yaml-language-server: $schema=../schema/spec.schema.json
description: Serving a two-input net from several threads, as a module and as TorchScript.
params:
  batch: 8
  callers: 4
  trace: false
code: |
  class TwoInputs(nn.Module):
      def __init__(self):
          super().__init__()
          self.shared = nn.Linear(10, 5)
          self.head = nn.Linear(10, 15)

      def forward(self, first, second):
          halves = [self.shared(first).relu(), self.shared(second).relu()]
          return self.head(torch.cat(halves, dim=1))
inputs:
  first: [batch, 10]
  second: [batch, 10]
model: TwoInputs()
call: model(first, second=second)
variants:
  module:
  script: {backend: script, wrap: model}
checks:
  equivalence:
  throughput:
    callers: callers
    warmup: 100
    repeats: 1000
    trials: 2
    profile: trace
    assert:
      - latency_seconds > 0 and iterations_per_second > 0

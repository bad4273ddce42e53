# yaml-language-server: $schema=../../schema/spec.schema.json
description: Two compiler functions of our own under torch.compile, and what each saw.
code: |
  def formula(a, pair, d):
      b, c = pair
      return a / d - b / c

  seen = {}

  def runs_while_compiling(graph, example_inputs):
      (seen["compiling"],) = graph(*example_inputs)
      return graph.forward

  def wraps_at_run_time(graph, example_inputs):
      def run(*args):
          (seen["running"],) = outputs = graph(*args)
          return outputs

      return run

  def same(a, b):
      return torch.equal(a, b) and (a.stride(), a.dtype) == (b.stride(), b.dtype)
inputs:
  a: [4, 10]
  pair: (torch.randn(4, 10), torch.rand(4, 10) + 1)
  d: 4
call: formula(a, pair, d)
variants:
  eager:
  compile_time:
    backend: compile
    options: dict(backend=runs_while_compiling, fullgraph=True)
    checks:
      equivalence:
        assert: ['same(seen["compiling"], expected)']
  run_time:
    backend: compile
    options: dict(backend=wraps_at_run_time, fullgraph=True)
    checks:
      equivalence:
        assert: ['same(seen["running"], expected) and same(output, expected)']
checks:
  equivalence: {rtol: 0, atol: 0, strides: true}
  graph:
    assert: [graphs == 1 and graph_breaks == 0]

# yaml-language-server: $schema=../../schema/spec.schema.json
description: |
  Work that is left running on another CUDA stream. It must be read only when it is done,
  and gain nothing on either clock, nor as a CUDA graph.
params:
  cycles: 1000000
  graph: false
devices: [cpu, cuda]
imports: [import functools]
code: |
  def slowly_doubled(x, cycles):
      if x.is_cuda:
          torch.cuda._sleep(cycles)
      return x * 2

  @functools.cache
  def side_stream(streams):
      """One for all calls, which on several would run side by side."""
      return streams.Stream()

  def aside(x, cycles):
      side = side_stream(streams := torch.get_device_module(x.device))
      side.wait_stream(streams.current_stream())
      with streams.stream(side):
          return slowly_doubled(x, cycles)
inputs:
  x: [1024]
variants:
  plain: {call: "slowly_doubled(x, cycles)"}
  in_call: {call: "aside(x, cycles)"}
  in_output: {call: "slowly_doubled(x / 2, cycles)", output: "aside(output, cycles)"}
checks:
  equivalence:
  timing:
    phases: [forward, backward]
    cuda_graph: graph and device.type == "cuda"

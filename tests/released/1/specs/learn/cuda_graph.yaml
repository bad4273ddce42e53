# yaml-language-server: $schema=../../schema/spec.schema.json
description: GELU by hand against torch's, replayed as a CUDA graph where there is a GPU.
params:
  size: 65536
devices: [cpu, cuda]
inputs:
  x: [size]
variants:
  by_hand:
    call: x * (1 + torch.erf(x / math.sqrt(2))) / 2
  library:
    call: F.gelu(x)
checks:
  equivalence:
  timing:
    phases: [forward, backward, forward_backward]
    cuda_graph: device.type == "cuda"

# yaml-language-server: $schema=../../schema/spec.schema.json
description: |
  A fault that a GPU tells only later, and then to all. With --fault index or, on CUDA,
  --fault address, it must be the error of `faulty` alone.
params:
  fault: nothing
devices: [cpu, cuda]
code: |
  def double_and_stray(x, fault):
      doubled = x * 2
      if fault == "index":
          x.index_select(0, torch.full([1], len(x), device=x.device))
      if fault == "address":
          from torch.cuda.jiterator import _create_jit_fn

          source = "template <typename T> T stray(T x) { return x + *(volatile T*)64; }"
          _create_jit_fn(source)(x)
      return doubled
inputs:
  x: [1024]
variants:
  plain: {call: x * 2}
  earlier: {call: 2 * x}
  faulty: {call: "double_and_stray(x, fault)"}
  later: {call: x + x}
checks:
  equivalence:

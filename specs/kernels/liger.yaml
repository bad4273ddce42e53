# yaml-language-server: $schema=../../schema/spec.schema.json
description: Kernels of liger-kernel against plain torch, forward and backward.
imports: [from liger_kernel import ops]
threads: 1
params: {batch: 2, length: 2, width: 16}
sweep:
  kernel: [softmax, sparsemax, swiglu, geglu, relu_squared, layer_norm, rms_norm, add_rms_norm,
           group_norm, rope, cross_entropy, kl_div]
  dtype: [float32, bfloat16]
where: kernel != "rope" or width % 2 == 0
code: |
  def sparsemax(x):
      ranks = torch.arange(1, x.shape[-1] + 1)
      return (x - ((x.sort(descending=True)[0].cumsum(-1) - 1) / ranks).amax(-1, True)).relu()

  def turns(x):
      angles = torch.arange(x.shape[1])[:, None] / (1 + torch.arange(x.shape[2] // 2)).repeat(2)
      return angles.cos()[None].to(x.dtype), angles.sin()[None].to(x.dtype)

  def rotated(x):
      (cos, sin), (first, second) = turns(x), x.chunk(2, -1)
      return (x * cos + torch.cat([-second, first], -1) * sin)[:, None]

  def groups(x):
      return math.gcd(x.shape[-1], 2)

  def rows(x):
      return x.flatten(0, 1)

  def target(y):
      return rows(y).detach().softmax(-1)

  # For each, the reference and the kernel.
  PAIRS = {
      "softmax": (lambda x, **_: x.softmax(-1), lambda x, **_: ops.LigerSoftmaxFunction.apply(x)),
      "sparsemax": (
          lambda x, **_: sparsemax(x),
          lambda x, **_: ops.LigerSparsemaxFunction.apply(x, -1),
      ),
      "swiglu": (
          lambda x, y, **_: F.silu(x) * y,
          lambda x, y, **_: ops.LigerSiLUMulFunction.apply(x, y),
      ),
      "geglu": (
          lambda x, y, **_: F.gelu(x, approximate="tanh") * y,
          lambda x, y, **_: ops.LigerGELUMulFunction.apply(x, y),
      ),
      "relu_squared": (
          lambda x, **_: x.relu().square(),
          lambda x, **_: ops.LigerReLUSquaredFunction.apply(x),
      ),
      "layer_norm": (
          lambda x, w, b, **_: F.layer_norm(x, w.shape, w, b, 1e-5),
          lambda x, w, b, **_: ops.LigerLayerNormFunction.apply(x, w, b, 1e-5),
      ),
      "rms_norm": (
          lambda x, w, **_: F.rms_norm(x, w.shape, w, 1e-5),
          lambda x, w, **_: ops.LigerRMSNormFunction.apply(x, w, 1e-5, 0.0, "llama", False),
      ),
      "add_rms_norm": (
          lambda x, y, w, **_: (F.rms_norm(x + y, w.shape, w, 1e-5), x + y),
          lambda x, y, w, **_: ops.LigerFusedAddRMSNormFunction.apply(x, y, w, 1e-5),
      ),
      "group_norm": (
          lambda x, w, b, **_: F.group_norm(x.mT.contiguous(), groups(x), w, b, 1e-5),
          lambda x, w, b, **_: ops.LigerGroupNormFunction.apply(x.mT, w, b, len(w), groups(x), 1e-5),
      ),
      "rope": (
          lambda x, y, **_: (rotated(x), rotated(y)),
          lambda x, y, **_: ops.LigerRopeFunction.apply(x[:, None], y[:, None], *turns(x)),
      ),
      "cross_entropy": (
          lambda x, labels, **_: F.cross_entropy(rows(x), labels.flatten()),
          lambda x, labels, **_: ops.LigerCrossEntropyFunction.apply(rows(x), labels.flatten(), None)[0],
      ),
      "kl_div": (
          lambda x, y, **_: F.kl_div(rows(x).float(), target(y).float(), reduction="batchmean"),
          lambda x, y, **_: ops.LigerKLDivLossFunction.apply(rows(x), target(y)),
      ),
  }
inputs:
  x: [batch, length, width]
  y: [batch, length, width]
  w: [width]
  b: [width]
  labels: {shape: [batch, length], dtype: int64, range: [0, width]}
variants:
  torch:
    call: PAIRS[kernel][0](x=x, y=y, w=w, b=b, labels=labels)
  liger:
    call: PAIRS[kernel][1](x=x, y=y, w=w, b=b, labels=labels)
    known_failures:
      - part: values
        when: kernel == "group_norm" and dtype == torch.float32
        reason: its variance is the mean square less the squared mean, which cancels
      - part: inputs
        when: kernel in ("swiglu", "geglu")
        reason: its backward writes the gradients over both inputs
      - part: inputs
        when: kernel == "cross_entropy"
        reason: its forward writes the gradient over the logits
      - part: layouts
        when: kernel == "cross_entropy"
        reason: its copy of strided logits takes no gradient, so the logits are returned as one
      - part: inputs
        when: kernel == "rope"
        reason: it rotates its inputs, and the gradients from above, in place
checks:
  equivalence: {gradients: true}
  stress:
    parts: [values, sizes, layouts, bounds]
    trials: 8
    budget: 600
    vary: {batch: [1, 2], length: [1, 3]}

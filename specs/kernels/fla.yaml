# yaml-language-server: $schema=../../schema/spec.schema.json
description: Kernels of fla-core against plain torch, forward and backward.
imports:
  - from fla.modules import activations
  - from fla.modules.causal_conv1d import causal_conv1d
  - from fla.modules.norm.l2norm import l2norm
  - from fla.modules.norm.layernorm import layer_norm
  - from fla.modules.token_shift import token_shift
  - from fla.ops.hgrn import fused_recurrent_hgrn
  - from fla.ops.simple_gla import chunk_simple_gla
  - from fla.ops.utils import mean_pooling
threads: 1
params: {batch: 1, length: 6, width: 16}
sweep:
  kernel: [logsigmoid, l2norm, layer_norm, token_shift, mean_pooling, causal_conv1d, hgrn, chunk_simple_gla]
  dtype: [float32, bfloat16]
# The chunked kernel asserts an even width in 16 bits, and it alone needs a second chunk of 64.
where: width % 2 == 0 or dtype == torch.float32 if kernel == "chunk_simple_gla" else length < 64
code: |
  def convolved(x, taps, b):
      return F.conv1d(F.pad(x.mT, (3, 0)), taps[:, None], b, groups=len(b)).mT

  def recurrence(x, gates):
      states = [0]
      for t in range(x.shape[1]):
          states.append(gates[:, t].float().exp() * states[-1] + x[:, t].float())
      return torch.stack(states[1:], 1).to(x.dtype)

  def attention(q, k, v):
      return (q @ k.mT).tril() @ v * q.shape[-1] ** -0.5

  # For each, the reference and the kernel.
  PAIRS = {
      "logsigmoid": (lambda x, **_: F.logsigmoid(x), lambda x, **_: activations.logsigmoid(x)),
      "l2norm": (
          lambda x, **_: x * (x.square().sum(-1, True) + 1e-6).rsqrt(),
          lambda x, **_: l2norm(x),
      ),
      "layer_norm": (
          lambda x, w, b, **_: F.layer_norm(x, w.shape, w, b),
          lambda x, w, b, **_: layer_norm(x, w, b),
      ),
      "token_shift": (lambda x, **_: F.pad(x, (0, 0, 1, -1)) - x, lambda x, **_: token_shift(x)),
      "mean_pooling": (
          lambda x, **_: torch.stack([part.mean(1) for part in x.split(4, 1)], 1),
          lambda x, **_: mean_pooling(x[:, :, None], 4)[:, :, 0],
      ),
      "causal_conv1d": (
          lambda x, taps, b, **_: convolved(x, taps, b),
          lambda x, taps, b, **_: causal_conv1d(x, taps, b)[0],
      ),
      "hgrn": (
          lambda x, y, **_: recurrence(x, F.logsigmoid(y)),
          lambda x, y, **_: fused_recurrent_hgrn(x, F.logsigmoid(y))[0],
      ),
      "chunk_simple_gla": (
          lambda x, y, z, **_: attention(x, y, z),
          lambda x, y, z, **_: chunk_simple_gla(*(t[:, :, None] for t in (x, y, z)))[0][:, :, 0],
      ),
  }
inputs:
  x: [batch, length, width]
  y: [batch, length, width]
  z: [batch, length, width]
  w: [width]
  b: [width]
  taps: [width, 4]
variants:
  torch:
    call: PAIRS[kernel][0](x=x, y=y, z=z, w=w, b=b, taps=taps)
  fla:
    call: PAIRS[kernel][1](x=x, y=y, z=z, w=w, b=b, taps=taps)
checks:
  equivalence: {gradients: true}
  stress:
    parts: [values, sizes, layouts, bounds]
    trials: 8
    budget: 600
    vary: {batch: [1, 2], length: {values: [65, 1, 5, 7]}}

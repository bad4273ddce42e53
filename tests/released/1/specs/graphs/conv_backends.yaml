# yaml-language-server: $schema=../../schema/spec.schema.json
description: A convolution block under IPEX and ONNX Runtime; each is skipped if absent.
params:
  batch: 8
include: [conv_block.py]
memory_format: channels_last
inputs:
  x: [batch, 3, 64, 64]
model: conv_block()
variants:
  eager:
  onnxruntime: {backend: onnxruntime}
  ipex: {backend: ipex}
  eager_bfloat16: &bfloat16
    autocast: bfloat16
    checks:
      equivalence:
        atol: 0.1
        assert: [output.dtype == torch.bfloat16]
  ipex_bfloat16: {<<: *bfloat16, backend: ipex}
checks:
  equivalence:
    assert: [output.dtype == torch.float32]
  timing:

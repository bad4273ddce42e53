# yaml-language-server: $schema=../../schema/spec.schema.json
description: ResNet-50 from transformers, eager against compiled and ONNX Runtime.
params:
  name: microsoft/resnet-50
  batch: 1
  size: 224
imports:
  - from transformers import AutoModelForImageClassification
inputs:
  pixels: [batch, 3, size, size]
model: AutoModelForImageClassification.from_pretrained(name)
call: model(pixel_values=pixels)
backends: [eager, compile, onnxruntime]
checks:
  equivalence:
  timing: {budget: 3, items: batch}

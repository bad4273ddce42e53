# yaml-language-server: $schema=../../schema/spec.schema.json
description: Which is the best way to serve MiniLM on this CPU?
params:
  name: sentence-transformers/all-MiniLM-L6-v2
imports:
  - from transformers import AutoModel, AutoTokenizer
let:
  tokenizer: AutoTokenizer.from_pretrained(name)
data:
  text: (spec_folder / "sentences.txt").read_text("utf-8-sig").splitlines()
inputs:
  ids: tokenizer(text, return_tensors="pt").input_ids
model: AutoModel.from_pretrained(name)
call: model(ids).last_hidden_state.mean(1)
variants:
  float32:
  bfloat16: {dtype: bfloat16, lossy: true}
  int8:
    imports: [import torchao.quantization as ao]
    model: ao.quantize_(model, ao.Int8WeightOnlyConfig()) or model
    lossy: true
  compiled: {backend: compile, options: {dynamic: true}}
  onnx: {backend: onnxruntime, options: {dynamic_shapes: auto}}
checks:
  equivalence:
  quality:
    metrics: {cosine: }
    assert: [cosine.min > 0.99]
  latency:
  memory: {footprint: true}
choose: {minimize: latency.p99}

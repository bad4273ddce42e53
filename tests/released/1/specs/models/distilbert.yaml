# yaml-language-server: $schema=../../schema/spec.schema.json
description: DistilBERT from transformers, with keyword inputs and a structured output.
params:
  name: distilbert/distilbert-base-uncased
  batch: 2
  length: 64
imports:
  - from transformers import AutoModel
inputs:
  ids: {shape: [batch, length], dtype: int64, range: [1000, 30000]}
  mask: (torch.arange(length) < torch.randint(1, length, (batch, 1))).long()
model: AutoModel.from_pretrained(name)
call: model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
backends: [eager, compile, onnxruntime]
checks:
  equivalence:
  timing: {budget: 3, items: batch * length}

# yaml-language-server: $schema=../../schema/spec.schema.json
description: One small transformer in one process, and in five parallel forms.
params: {batch: 8, length: 12, words: 64, width: 32}
sweep: {autocast: ["off", bfloat16]}
where: batch % 2 == 0
include: [transformer.py]
inputs:
  ids: {shape: [batch, length], dtype: int64, range: [0, words]}
  labels: {shape: [batch, length], dtype: int64, range: [0, words]}
model: transformer(words, width)
call: model(ids)
train:
  loss: token_loss(output, labels)
  optimizer: torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
variants:
  single:
  ddp:
    ranks: 2
    split: batch
    model: nn.parallel.DistributedDataParallel(model)
  fsdp:
    ranks: 2
    split: batch
    model: sharded(model, mesh)
  tensor:
    ranks: {tensor: 2}
    model: tensor_parallel(model, mesh)
  pipeline:
    ranks: 2
    output_ranks: [1]
    model: Pipeline(model, rank, device)
    call: model(ids, labels)
    train: {loss: output}
  fsdp_and_tensor:
    ranks: {data: 2, tensor: 2}
    split: {data: batch}
    model: sharded(tensor_parallel(model, mesh["tensor"]), mesh["data"])
checks:
  equivalence: {gradients: true}
  collectives:

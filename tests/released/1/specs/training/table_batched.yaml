# yaml-language-server: $schema=../../schema/spec.schema.json
description: fbgemm's table-batched embeddings, whose SGD is fused into backward.
params:
  tables: 4
  rows: 1000
  width: 32
  batch: 128
  bag: 8
  rate: 0.1
code: |
  class Bags(nn.ModuleList):
      def forward(self, indices):
          return torch.cat([table(i) for table, i in zip(self, indices, strict=True)], dim=1)
inputs:
  indices: {shape: [tables, batch, bag], dtype: int64, range: [0, rows]}
  target: [batch, tables * width]
train:
  loss: F.mse_loss(output, target, reduction="sum") / batch
  fresh_inputs: true
variants:
  embedding_bag:
    model: Bags(nn.EmbeddingBag(rows, width, mode="sum", sparse=True) for _ in range(tables))
    call: model(indices)
    train:
      optimizer: torch.optim.SGD(model.parameters(), lr=rate)
  fbgemm:
    imports:
      - from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
    model: |
      tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, width, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)] * tables,
        optimizer=tbe.OptimType.EXACT_SGD, learning_rate=rate, stochastic_rounding=False)
    weights: 'dict(weights_host=torch.cat([table.flatten() for table in baseline.values()]))'
    inputs:
      indices: indices.flatten()
      offsets: torch.arange(0, indices.numel() + 1, bag)
    call: model(indices, offsets)
    train: {optimizer: []}
checks:
  equivalence: {steps: 5}
  timing:

# yaml-language-server: $schema=../schema/spec.schema.json
description: |
  Batched unary embeddings: one EmbeddingBag for each task and table, against
  fbgemm's fused operator and one gather in plain torch.
harness: inline
params:
  batch_size: 512
  num_tables: 2
  num_tasks: 3
devices: [cpu, cuda]
code: |
  def uniform_table(size):
      bound = math.sqrt(1 / size)
      return torch.empty(size, 1).uniform_(-bound, bound)

  class SeparateBags(nn.Module):
      def __init__(self, num_tasks, sizes):
          super().__init__()
          self.tasks = nn.ModuleList(
              nn.ModuleList(
                  nn.EmbeddingBag.from_pretrained(
                      uniform_table(size), freeze=False, mode="sum", include_last_offset=True
                  )
                  for size in sizes
              )
              for _ in range(num_tasks)
          )

      def forward(self, offsets, indices):
          by_task = [
              [bag(i.long(), o.long()) for bag, o, i in zip(bags, offsets, indices, strict=True)]
              for bags in self.tasks
          ]
          return torch.stack([torch.cat(columns, dim=1) for columns in by_task])

  class Gather(nn.Module):
      """With one index in each bag, a sum is a look-up."""

      def __init__(self, num_tasks, sizes):
          super().__init__()
          self.weight = nn.Parameter(torch.empty(num_tasks, sum(sizes), 1))
          self.register_buffer("starts", torch.tensor([0, *sizes[:-1]]).cumsum(0))

      def forward(self, indices):
          return self.weight[:, indices + self.starts, 0]

  def join_tables(tables, num_tasks):
      """From one weight for each task and table to [tasks, sum of sizes, 1]."""
      return {"weight": torch.cat(list(tables.values())).view(num_tasks, -1, 1)}
let:
  sizes: torch.randint(50, 250, (num_tables,)).tolist()
inputs:
  lengths: "[torch.ones(batch_size, dtype=torch.int32) for _ in sizes]"
  offsets: "[F.pad(n.cumsum(0, dtype=torch.int32), (1, 0)) for n in lengths]"
  indices: "[torch.randint(size, (batch_size,), dtype=torch.int32) for size in sizes]"
call: model(offsets, indices)
variants:
  embedding_bag:
    model: SeparateBags(num_tasks, sizes)
  fbgemm:
    imports:
      - import fbgemm_gpu
      - from fbgemm_gpu.batched_unary_embeddings_ops import BatchedUnaryEmbeddingBag
    model: BatchedUnaryEmbeddingBag(num_tasks, sizes, long_index=device.type == "cuda")
    weights: join_tables(baseline, num_tasks)
    inputs:
      kind: model.table_offsets_tensor.dtype # The CUDA backward takes only int64.
      offsets: F.pad(torch.ops.fbgemm.asynchronous_inclusive_cumsum(torch.cat(lengths).to(kind)), (1, 0))
      indices: torch.cat(indices).to(kind)
    known_failures:
      - part: gradients
        when: device.type == "cpu"
        reason: fbgemm has no CPU backward for this operator
      - when: device.type == "cuda" and fbgemm_gpu.__variant__ == "cpu"
        reason: this is fbgemm's CPU build; install the fbgemm-cuda extra
  gather:
    model: Gather(num_tasks, sizes)
    weights: join_tables(baseline, num_tasks)
    inputs:
      indices: torch.stack(indices, dim=1)
    call: model(indices)
checks:
  equivalence:
  timing:
    phases: [forward, backward]
    cache: {cuda: cold}

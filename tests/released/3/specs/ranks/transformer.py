import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Block(nn.Module):
    def __init__(self, width, head=8):
        super().__init__()
        self.head = head
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normed = self.attention_norm(x)
        heads = [p(normed).unflatten(2, (-1, self.head)) for p in (self.q, self.k, self.v)]
        mixed = F.scaled_dot_product_attention(*(h.transpose(1, 2) for h in heads), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


def transformer(words, width):
    ends = nn.LayerNorm(width), nn.Linear(width, words, bias=False)
    return nn.Sequential(nn.Embedding(words, width), Block(width), Block(width), *ends)


def token_loss(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def sharded(model, mesh):
    policy = MixedPrecisionPolicy(reduce_dtype=torch.float32)
    for module in (model[1], model[2], model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def tensor_parallel(model, mesh):
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
    plan |= {name: RowwiseParallel() for name in ("out", "down")}
    for block in model[1:3]:
        parallelize_module(block, mesh, plan)
    return model


class Pipeline(nn.Module):
    """Its schedule runs the backward too, so the last stage gives a loss with no graph."""

    def __init__(self, model, rank, device):
        super().__init__()
        self.layers, self.is_last = [model[:2], model[2:]][rank], rank == 1
        self.device, self.schedules = device, {}

    def forward(self, ids, labels):
        if ids.shape not in self.schedules:  # A stage keeps the first shapes that it sees.
            stage = PipelineStage(self.layers, int(self.is_last), 2, self.device)
            self.schedules[ids.shape] = ScheduleGPipe(stage, 2, token_loss)
        if not self.is_last:
            return self.schedules[ids.shape].step(ids)
        self.schedules[ids.shape].step(target=labels, losses=(losses := []))
        return torch.stack(losses).mean().detach()

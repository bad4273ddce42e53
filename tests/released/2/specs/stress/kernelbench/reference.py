"""A problem in KernelBench's convention: a linear layer, a norm, and a pool over the features."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.linear = nn.Linear(features, hidden)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, x):
        return self.norm(self.linear(x)).logsumexp(-1)


batch_size, features, hidden = 16, 64, 96


def get_inputs():
    return [torch.randn(batch_size, features)]


def get_init_inputs():
    return [features, hidden]

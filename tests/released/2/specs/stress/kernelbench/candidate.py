"""A right answer to the problem. It defines some of the same names."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.linear = nn.Linear(features, hidden)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, x):
        y = torch.addmm(self.linear.bias, x, self.linear.weight.t())
        variance, mean = torch.var_mean(y, -1, correction=0, keepdim=True)
        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        return torch.addcmul(self.norm.bias, y - mean, scale).logsumexp(-1)


batch_size, features = 16, 64


def get_inputs():
    return [torch.randn(batch_size, features)]

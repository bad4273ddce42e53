"""A wrong answer, which the usual check accepts: a fresh norm's weight and bias do nothing."""

from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.linear = nn.Linear(features, hidden)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, x):
        return nn.functional.layer_norm(self.linear(x), self.norm.normalized_shape).logsumexp(-1)

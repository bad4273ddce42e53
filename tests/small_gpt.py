"""A small GPT as a repository would hold it, with harmless refactorings and planted faults."""

SPEC = """
path: ../src
imports: [from gpt.model import GPT]
params: {batch: 2, length: 16}
inputs:
  ids: {shape: [batch, length], dtype: int64, range: [0, 96]}
model: GPT()
threads: 1
checks:
  equivalence: {gradients: true}
"""
MODEL = """
import math

import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads, context):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.register_buffer("mask", torch.ones(context, context).tril())

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = self.qkv(x).split(C, dim=2)
        q, k, v = (t.view(B, T, self.heads, -1).transpose(1, 2) for t in (q, k, v))
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(self.mask[:T, :T] == 0, float("-inf"))
        y = scores.softmax(-1) @ v
        return self.out(y.transpose(1, 2).reshape(B, T, C))


class MLP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate = nn.Linear(width, 4 * width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        return self.down(F.gelu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, width, heads, context):
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads, context)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = MLP(width)

    def forward(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Positions(nn.Embedding):
    def forward(self, length):
        return super().forward(torch.arange(length))


class GPT(nn.Module):
    def __init__(self, words=96, width=64, heads=4, depth=3, context=300):
        super().__init__()
        self.tokens = nn.Embedding(words, width)
        self.positions = Positions(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads, context) for _ in range(depth)))
        self.ln_f = nn.LayerNorm(width)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.tokens.weight
        for module in self.modules():
            if isinstance(module, (nn.Linear, nn.Embedding)):
                nn.init.normal_(module.weight, std=0.1)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(ids.shape[1])
        return self.head(self.ln_f(self.blocks(x)))
"""
ATTENTION = MODEL[MODEL.index("        scores = q @") : MODEL.index("        return self.out")]
GATE, UP = (f"        self.{name} = nn.Linear(width, 4 * width)\n" for name in ("gate", "up"))
TOKENS = "        self.tokens = nn.Embedding(words, width)\n"
HEAD = "        self.head = nn.Linear(width, words, bias=False)\n"
BY_HAND = """class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(width))
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        unit = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)
        return unit * self.scale + self.shift


class Block"""

# Each is pairs of what is replaced, and by what.
HARMLESS = {
    "layers built in another order": [GATE + UP, UP + GATE],
    "layers renamed": ["self.qkv", "self.c_attn", "self.out", "self.c_proj"],
    "renamed and built in another order": [
        GATE + UP,
        UP + GATE,
        "self.gate",
        "self.w1",
        "self.up",
        "self.w3",
    ],
    "the tied head built first": [HEAD, "", TOKENS, HEAD + TOKENS],
    "a layer without weights put in a list": [
        "nn.Sequential(*(",
        "nn.Sequential(nn.Dropout(0.0), *(",
    ],
    "blocks moved into a container": [
        "self.blocks = ",
        "self.body = nn.Module()\n        self.body.h = ",
        "self.blocks(",
        "self.body.h(",
    ],
    "fused attention": [
        ATTENTION,
        "        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)\n",
    ],
    "the mask made in each call": [
        '        self.register_buffer("mask", torch.ones(context, context).tril())\n',
        "",
        "self.mask[:T, :T]",
        "torch.ones(T, T).tril()",
    ],
    "a norm written by hand": ["class Block", BY_HAND, "nn.LayerNorm", "Norm"],
    "the scale moved, in an einsum": [
        "q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))",
        'torch.einsum("bhid,bhjd->bhij", q * k.size(-1) ** -0.5, k)',
    ],
}
# With the end of the name of the module that makes each.
FAULTS = {
    "no scale": ("attn", [" / math.sqrt(k.size(-1))", ""]),
    "the mask sees one ahead": ("attn", [".tril()", ".tril(1)"]),
    "softmax over the queries": ("attn", ["softmax(-1)", "softmax(-2)"]),
    "heads merged without a transpose": ("attn", ["y.transpose(1, 2).reshape", "y.reshape"]),
    "the tanh form of GELU": ("mlp", ["self.gate(x))", 'self.gate(x), approximate="tanh")']),
    "gate and up swapped": ("mlp", ["self.gate(x)) * self.up(x)", "self.up(x)) * self.gate(x)"]),
    "another epsilon": (
        "ln_2",
        ["ln_2 = nn.LayerNorm(width)", "ln_2 = nn.LayerNorm(width, eps=1e-3)"],
    ),
    "positions from one": ("positions", ["torch.arange(length)", "torch.arange(1, length + 1)"]),
    "a lost residual": ("blocks.0", ["return x + self.mlp", "return self.mlp"]),
    "a cut gradient, beside a rename": (
        "attn",
        ["self.qkv", "self.c_attn", "softmax(-1) @ v", "softmax(-1).detach() @ v"],
    ),
}


def changed(pairs):
    text = MODEL
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return {"src/gpt/model.py": text}


FILES = {"specs/gpt.yaml": SPEC, "src/gpt/__init__.py": ""} | changed([])

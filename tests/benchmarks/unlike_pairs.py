"""Pairs of unlike work, as users compare them. Constants may be set on TUNING alone."""

ATTENTION = {name: [1, 4, 128, 32] for name in "qkv"}
MLP = [{"repeat": 4, "layers": ["nn.Linear(128, 128)", "nn.GELU()"]}]
# The inputs, the baseline, the variant, and other keys.
TUNING = {
    "a Python loop against one operator": (
        {"x": [64, 4096]},
        "torch.stack([row * 2 + row for row in x])",
        "x * 3",
    ),
    "two tiny operators": ({"x": [16]}, "x * 2", "x + x"),
    "attention by hand against fused": (
        ATTENTION,
        "(q @ k.mT / 32**0.5).softmax(-1) @ v",
        "F.scaled_dot_product_attention(q, k, v)",
    ),
    "memory-bound": ({"x": [2**20]}, "x * 2 + x", "x * 3"),
    "a norm by hand against native": (
        {"x": [256, 512]},
        "(x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt()",
        "F.layer_norm(x, (512,))",
    ),
    "matmul against einsum": (
        {"a": [3, 64, 64], "b": [64, 3, 64, 1]},
        "a @ b",
        "torch.einsum('hij,bhjk->bhik', a, b)",
    ),
}
HELD_OUT = {
    "sort against topk": (
        {"x": [64, 1000]},
        "x.sort(1).values[:, :5]",
        "x.topk(5, 1, False).values",
    ),
    "one-hot against a look-up": (
        {"w": [512, 64], "i": {"shape": [256], "dtype": "int64", "range": [0, 512]}},
        "F.one_hot(i, 512).float() @ w",
        "w[i]",
    ),
    "unfold against convolution": (
        {"x": [4, 16, 32, 32], "w": [16, 16, 3, 3]},
        "(w.flatten(1) @ F.unfold(x, 3)).view(4, 16, 30, 30)",
        "F.conv2d(x, w)",
    ),
    "rows against a batch": (
        {"x": [16, 128]},
        "torch.stack([model(row) for row in x])",
        "model(x)",
        {"model": MLP},
    ),
    "two activations": ({"x": [128, 512]}, "x * x.sigmoid()", "F.silu(x)"),
    "brackets in a product": (
        {"x": [256, 4], "a": [256, 256], "b": [256, 256]},
        "a @ b @ x",
        "a @ (b @ x)",
    ),
}
PAIRS = TUNING | HELD_OUT


def spec_of(inputs, baseline, variant, more=None):
    variants = {"a": {"call": baseline}, "b": {"call": variant}}
    checks = {"equivalence": None, "timing": None}
    return {"inputs": inputs, "variants": variants, "checks": checks} | (more or {})

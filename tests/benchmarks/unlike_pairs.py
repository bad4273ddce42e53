"""Pairs of unlike work, as users compare them. Constants may be set on TUNING alone."""

ATTENTION = {name: [1, 4, 128, 32] for name in "qkv"}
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
    "a loop of sums against a scan": (
        {"x": [32, 2048]},
        "torch.stack([x[: n + 1].sum(0) for n in range(32)])",
        "x.cumsum(0)",
    ),
    "differences against cdist": (
        {"a": [96, 32], "b": [96, 32]},
        "(a[:, None] - b).square().sum(-1).sqrt()",
        "torch.cdist(a, b)",
    ),
    "a log of softmax against the fused one": (
        {"x": [64, 1000]},
        "x.softmax(1).log()",
        "x.log_softmax(1)",
    ),
    "pooling by reshaping against native": (
        {"x": [4, 16, 32, 32]},
        "x.view(4, 16, 16, 2, 16, 2).mean((3, 5))",
        "F.avg_pool2d(x, 2)",
    ),
    "three projections against one": (
        {"x": [32, 128], "w": [3, 128, 128]},
        "torch.stack([x @ w[0], x @ w[1], x @ w[2]])",
        "x @ w",
    ),
    "a mask against clamp, both tiny": ({"x": [64]}, "x * (x > 0)", "x.clamp(min=0)"),
}
PAIRS = TUNING | HELD_OUT


def spec_of(inputs, baseline, variant):
    variants = {"a": {"call": baseline}, "b": {"call": variant}}
    return {"inputs": inputs, "variants": variants, "checks": {"timing": None}}

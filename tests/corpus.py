"""Correct pairs and planted bugs, each a spec with no tolerance. Model-labelled by construction.

The tolerance's constants may be set on the families in TUNING, and on no others.
"""

import json
from dataclasses import dataclass, field, replace

TUNING = {
    *("summation order", "backend", "lower precision", "deep net"),
    *("wrong element", "wrong epsilon", "missing gradient term", "zeros"),
    *("scalar result", "16-bit kernel"),
}

CODE = """
def bump(y, size, place=-3):
    flat = y.flatten().clone()
    flat[place] = flat[place] + size * flat.abs().median()
    return flat.view(y.shape)

def layer_norm(x, eps=1e-5, hold=lambda t: t, hold_mean=lambda t: t):
    centred = x - hold_mean(x.mean(-1, True))
    return centred / hold(centred.square().mean(-1, True) + eps).sqrt()

def attention(q, k, v, mask=None, fill=-math.inf):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return (scores if mask is None else scores.masked_fill(mask, fill)).softmax(-1) @ v

def leak(y, share):
    "The same values, with this share of the gradient lost."
    return y * (1 - share) + (y * share).detach()

def mlp(depth, width=64, norm=nn.Identity):
    layers = [m for _ in range(depth) for m in (nn.Linear(width, width), norm(width), nn.GELU())]
    for layer in layers[::3]:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers)

def convnet(depth, activation=nn.SiLU):
    block = lambda: (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), activation())
    return nn.Sequential(*(m for _ in range(depth) for m in block()))

def encoder(depth):
    layer = lambda: nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True)
    return nn.Sequential(*(layer() for _ in range(depth)))

def by_halves(model, x):
    for layer in model:
        if isinstance(layer, nn.Linear):
            w = layer.weight
            x = x[..., :32] @ w[:, :32].t() + x[..., 32:] @ w[:, 32:].t() + layer.bias
        else:
            x = layer(x)
    return x

def sdpa(kernel, *args, **options):
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, kernel)):
        return F.scaled_dot_product_attention(*args, **options)

def to_float8(y):
    return y.to(torch.float8_e4m3fn)

def block_scales(y):
    return y.abs().amax(1).log2().floor().exp2().to(torch.float8_e8m0fnu)

def quantise(y, dtype=torch.qint8):
    return torch.quantize_per_tensor(y.float(), 0.25, 0, dtype)

def ragged(y):
    return torch.nested.as_nested_tensor([y[:5], y[5:]], layout=torch.jagged)

class Average(nn.Module):
    def __init__(self, rate, fault=None):
        super().__init__()
        self.register_buffer("mean", torch.ones(64))
        self.rate, self.fault = rate, fault

    def forward(self, x):
        part = slice(-1) if self.fault == "tail" else slice(0 if self.fault == "stale" else None)
        self.mean[part] += self.rate * (x.mean(0) - self.mean)[part]
        return x * 2
"""
SHAPES = {
    "x": [32, 64],
    "w": [64, 64],
    "long": [8, 4099],
    "image": [4, 8, 12, 12],
    "tokens": [2, 16, 64],
    "q": [2, 48, 32],
    "k": [2, 48, 32],
    "v": [2, 48, 32],
    **{name: [2, 4, 128, 64] for name in ("hq", "hk", "hv")},
    "future": "torch.ones(48, 48, dtype=torch.bool).triu(1)",
    "labels": {"shape": [32], "dtype": "int64", "range": [0, 64]},
}


@dataclass(frozen=True)
class Pair:
    family: str
    baseline: str
    variant: str
    own: dict
    top: dict
    is_bug: bool
    code: str = CODE
    shapes: dict = field(default_factory=lambda: SHAPES)

    def extended(self, code, shapes):
        return replace(self, code=self.code + code, shapes=self.shapes | shapes)

    def spec(self):
        top = dict(self.top)
        checks = {"equivalence": {"gradients": top.pop("gradients", False), "trials": 1}}
        used = compile(f"{self.baseline}, {self.variant}", "", "eval")
        names = {
            *used.co_names,
            *(n for c in used.co_consts if hasattr(c, "co_names") for n in c.co_names),
        }
        inputs = {name: shape for name, shape in self.shapes.items() if name in names}
        variants = {
            "a": {"call": self.baseline},
            "b": {"call": self.variant} | self.own,
        }
        return json.dumps(
            {"code": self.code, "inputs": inputs, "variants": variants, "checks": checks} | top
        )

    def __str__(self):
        return f"{self.family}: {self.variant} {self.own or ''} {self.top or ''}"


def family(name, is_bug, *rows):
    """A row is the baseline's call, the variant's if it differs, its own keys, and shared keys."""
    padded = [(*row, *(None, {}, {})[len(row) - 1 :]) for row in rows]
    return [Pair(name, a, b or a, own, top, is_bug) for a, b, own, top in padded]


def model(text, **top):
    return {"model": text} | top


def training(optimizer="SGD", options="1e-3", parameters="model.parameters()"):
    made = f"torch.optim.{optimizer}({parameters}, {options})"
    return {"train": {"loss": "output.square().mean()", "optimizer": made}}


BF16, FP16, GRADIENTS = {"dtype": "bfloat16"}, {"dtype": "float16"}, {"gradients": True}
AOT_EAGER = {"backend": "compile", "options": {"backend": "aot_eager_decomp_partition"}}
LAST = {"memory_format": "channels_last"}
SDPA = "F.scaled_dot_product_attention(q[None], k[None], v[None]%s)[0]"
MATH, FLASH = (f"sdpa('{kernel}', hq, hk, hv%s)" for kernel in ("MATH", "FLASH_ATTENTION"))
HALVES = "(x[:, :32] @ w[:32] + x[:, 32:] @ w[32:])"
VECTORS = "torch.linalg.svd(%s, full_matrices=False).U"
# One draw says little about these, so the benchmark gives them 100 seeds.
CHANCY = {"scalar result", "16-bit kernel"}

CORRECT = [
    *family("scalar result", False,
        ("torch.dot(long[0], long[1])", "(long[0] * long[1]).sum()"),
        ("(long[0] * long[1]).sum()", "torch.dot(long[0], long[1])"),
        ("long.sum().item()", "long.flip(1).sum(0).sum().item()"),
        ("long.mean()", "long.cumsum(1)[:, -1].sum() / long.numel()"),
        ("(x @ w @ x.t()).trace()", "((x @ w) * x).sum()"),
        ("long.sum(1)[:2]", "long[:2] @ torch.ones(4099)"),
        ("(x[0] * x[1]).sum()", "torch.dot(x[0], x[1])", {}, BF16),
    ),
    *family("16-bit kernel", False,
        *((MATH % more, FLASH % more, {}, half) for half in (BF16, FP16) for more in ("", ", is_causal=True")),
        (MATH % "", FLASH % "", {}, BF16 | GRADIENTS),
        ("F.layer_norm(x, (64,))", "layer_norm(x)", {}, BF16),
        ("(x.float() @ w.float()).to(x.dtype)", HALVES, {}, BF16),
        ("x.log_softmax(1)", "x - x.logsumexp(1, True)", {}, FP16),
    ),
    *family("kind of tensor", False,
        ("to_float8(x @ w)", f"to_float8({HALVES})"),
        ("block_scales(x @ w)", f"block_scales({HALVES})"),
        ("quantise(x @ w)", f"quantise({HALVES})"),
        ("(x @ w).relu().to_sparse()", f"{HALVES}.relu().to_sparse()", {}, GRADIENTS),
        ("ragged(x @ w)", f"ragged({HALVES})", {}, GRADIENTS),
        ("torch.fft.fft(x).conj()", "torch.fft.ifft(x) * 64", {}, GRADIENTS),
        ("(x[:0] @ w, x)", "(x.new_empty(0, 64), x)"),
        (VECTORS % "x", VECTORS % "x * 3", {}, {"output": "output * output[:1].sign()"}),
    ),
    *family("summation order", False,
        ("long.sum(1)", "long.flip(1).sum(1)"),
        ("long.sum()", "long.sum(0).sum()"),
        ("long.sum(1)", "sum(part.sum(1) for part in long.split(100, 1))"),
        ("long @ long.t()", "(long[:, None] * long).sum(2)"),
        ("x @ w @ w", "x @ (w @ w)"),
        ("long.cumsum(1)", "long.sum(1, True) - long.flip(1).cumsum(1).flip(1) + long"),
        ("long.var(1)", "(long.square().sum(1) - long.sum(1).square() / 4099) / 4098"),
        ("(long - long.mean(1, True)).sum(1) + 1", "(long - long.mean(1, True)).flip(1).sum(1) + 1"),
        ("x @ w", "x[:, :32] @ w[:32] + x[:, 32:] @ w[32:]", {}, BF16),
    ),
    *family("layout", False,
        ("model(image)", None, LAST, model("convnet(2)")),
        ("model(image)", None, LAST, model("convnet(2)", mode="train", gradients=True)),
        ("model(image)", None, LAST, model("nn.GroupNorm(2, 8)", gradients=True)),
        ("F.avg_pool2d(image, 3)", None, LAST),
        ("F.interpolate(image, scale_factor=1.7, mode='bilinear')", None, LAST),
        ("x @ w", "(w.t().contiguous() @ x.t().contiguous()).t()"),
        ("long.softmax(1)", "long.t().contiguous().softmax(0).t()"),
        ("model(image)", None, LAST, model("convnet(2)") | BF16),
    ),
    *family("backend", False,
        ("model(x)", None, {"backend": "script"}, model("mlp(3)", gradients=True)),
        ("model(image)", None, {"backend": "trace"}, model("convnet(2)")),
        ("model(tokens)", None, {"backend": "export"}, model("encoder(1)")),
        ("model(x)", None, AOT_EAGER, model("mlp(3, norm=nn.LayerNorm)", gradients=True)),
        ("model(image)", None, AOT_EAGER, model("convnet(2)", mode="train", gradients=True)),
        ("model(image)", None, {"backend": "onnxruntime"}, model("convnet(4)")),
        ("model(x)", None, {"backend": "onnxruntime"}, model("mlp(6, norm=nn.LayerNorm)")),
        ("layer_norm(x).softmax(1)", None, {"backend": "compile"}, BF16),
    ),
    *family("fused kernel", False,
        ("attention(q, k, v)", SDPA % ""),
        ("attention(q, k, v, future, -1e9)", SDPA % ", is_causal=True"),
        ("attention(q, k, v)", SDPA % "", {}, BF16),
        ("layer_norm(x)", "F.layer_norm(x, (64,))"),
        ("layer_norm(x)", "F.layer_norm(x, (64,))", {}, FP16),
        ("x * (1 + torch.erf(x / 2**0.5)) / 2", "F.gelu(x)"),
        ("-x.softmax(1).log()[range(32), labels].mean()", "F.cross_entropy(x, labels)"),
        ("x @ w + w[0]", "torch.addmm(w[0], x, w)"),
        ("model(x)", None, training("Adam", "1e-3, fused=True"), model("mlp(2)") | training("Adam")),
    ),
    *family("lower precision", False,
        *(("model(x)", None, own, model("mlp(3)")) for own in (BF16, FP16, {"autocast": "bfloat16"})),
        ("model(image)", None, BF16, model("convnet(2)")),
        ("model(tokens)", None, FP16, model("encoder(2)", gradients=True)),
        ("attention(q, k, v)", SDPA % "", BF16),
        ("layer_norm(x)", "F.layer_norm(x, (64,))", FP16),
        ("long.sum(1)", "long.flip(1).sum(1)", BF16),
        ("x @ w", None, {"dtype": "float32"}, {"dtype": "float64"}),
    ),
    *family("scale", False,
        *((f"(x * {s}) @ w", f"(x @ w) * {s}") for s in ("1e-8", "1e-4", "1e4", "1e8")),
        ("long.softmax(1) * 1e-4", "long.exp() / long.exp().sum(1, True) * 1e-4"),
        ("(x * 6).exp()", "(x * 3).exp().square()"),
        ("(long * 1e8).norm(dim=1)", "long.square().sum(1).sqrt() * 1e8"),
        ("(x * 1e-8) @ w", "(x @ w) * 1e-8", {}, BF16),
    ),
    *family("deep net", False,
        ("model(x)", "by_halves(model, x)", {}, model("mlp(24)")),
        ("model(x)", "by_halves(model, x)", {}, model("mlp(48, norm=nn.LayerNorm)")),
        ("model(x)", "by_halves(model, x)", {}, model("mlp(16, norm=nn.BatchNorm1d)", mode="train", gradients=True)),
        ("model(tokens)", None, {"grad": "enabled"}, model("encoder(12)")),
        ("model(image)", None, LAST, model("convnet(20)", mode="train")),
        ("model(image)", None, LAST, model("convnet(12, nn.ReLU)", mode="train", gradients=True)),
        ("model(x)", "by_halves(model, x)", {}, model("mlp(12, norm=nn.LayerNorm)") | BF16),
        ("model(tokens)", "torch.cat([model(t[None]) for t in tokens])", {}, model("encoder(8)", gradients=True)),
    ),
    *family("gradients", False,
        ("attention(q, k, v, future)", SDPA % ", is_causal=True", {}, GRADIENTS),
        ("layer_norm(x)", "F.layer_norm(x, (64,))", {}, GRADIENTS),
        ("x.softmax(1).log()", "x.log_softmax(1)", {}, GRADIENTS),
        ("x * x.sigmoid()", "F.silu(x)", {}, GRADIENTS | BF16),
        ("w[labels]", "F.one_hot(labels, 64).to(w.dtype) @ w", {}, GRADIENTS),
        ("model(x)", "torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)", {}, model("mlp(4)", gradients=True, imports=["import torch.utils.checkpoint"])),
        ("x.logsumexp(1)", "x.exp().sum(1).log()", {}, GRADIENTS),
        ("model(x)", "by_halves(model, x)", {}, model("mlp(3)") | training()),
    ),
]  # fmt: skip

BUGS = [
    *family("scalar result", True,
        ("torch.dot(long[0], long[1])", "(long[0] * long[1])[:4096].sum()"),
        ("long.square().sum()", "long.square().sum() * 1.001"),
        ("x.var().item()", "x.var(correction=0).item()"),
        ("F.cross_entropy(x, labels)", "F.cross_entropy(x, labels, reduction='sum') / 31"),
        ("x.square().mean()", "x.square().mean() * 1.2", {}, BF16),
    ),
    *family("16-bit kernel", True,
        *((MATH % "", FLASH % ", scale=0.14", {}, half) for half in (BF16, FP16)),
        (MATH % "", "sdpa('FLASH_ATTENTION', hq, hk[:, :, :-1], hv[:, :, :-1])", {}, BF16),
        (MATH % "", f"{FLASH % ''} * 1.1", {}, BF16),
        (MATH % "", f"leak({FLASH % ''}, 0.25)", {}, BF16 | GRADIENTS),
        ("F.layer_norm(x, (64,))", "layer_norm(x, 0.2)", {}, BF16),
    ),
    *family("kind of tensor", True,
        ("to_float8(x @ w)", "to_float8(x @ w * 1.05)"),
        ("block_scales(x @ w)", "block_scales(x @ w * 2)"),
        ("quantise(x.abs())", "quantise(x.abs(), torch.quint8)"),
        ("quantise(x @ w)", "quantise(x @ w - 0.125)"),
        ("(x @ w).relu().to_sparse()", "(x @ w - 0.01).relu().to_sparse()"),
        ("ragged(x @ w)", "ragged(leak(x @ w, 0.01))", {}, GRADIENTS),
        ("torch.fft.fft(x).conj()", "torch.fft.fft(x)"),
        (VECTORS % "w", VECTORS % "w" + " * 1.04"),
    ),
    *family("wrong element", True,
        ("x @ w", "bump(x @ w, 0.01)"),
        ("x @ w", "bump(x @ w, 1.0)", {}, BF16),
        ("x @ w", "bump(x @ w, 0.2)", {}, FP16),
        ("long.softmax(1)", "bump(long.t().contiguous().softmax(0).t(), 0.01)"),
        ("attention(q, k, v)", f"bump({SDPA % ''}, 0.01)"),
        ("model(x)", "bump(by_halves(model, x), 0.05)", {}, model("mlp(12, norm=nn.LayerNorm)")),
        ("model(x)", "bump(model(x), 2.0)", BF16, model("mlp(2, norm=nn.LayerNorm)[:-1]")),
        ("(q @ k.mT).masked_fill(future, -1e9)", "(q @ k.mT + 0.5 * (torch.arange(48) == 0)).masked_fill(future, -1e9)"),
        ("x.masked_fill(x > -1, -1e9)", "(-x).masked_fill(x > -1, -1.0000001e9)"),
    ),
    *family("dropped tail", True,
        ("long.sum(1)", "long[:, :4096].sum(1)"),
        ("long.square().mean(1)", "long[:, :4096].square().sum(1) / 4099"),
        ("long @ long.t()", "long[:, :-1] @ long[:, :-1].t()"),
        ("x @ w", "x[:, :-1] @ w[:-1]", {}, BF16),
        ("long.relu()", "torch.cat([long[:, :4096].relu(), long[:, 4096:]], 1)"),
        ("attention(q, k, v)", "attention(q, k[:, :-1], v[:, :-1])"),
        ("attention(q, k, v)", "attention(q, k[:, :-1], v[:, :-1])", {}, FP16),
        ("long.logsumexp(1)", "long[:, :4096].logsumexp(1)"),
    ),
    *family("wrong epsilon", True,
        ("layer_norm(x)", "layer_norm(x, 1e-3)"),
        ("layer_norm(x * 0.02)", "layer_norm(x * 0.02, 1e-6)"),
        ("layer_norm(x * 0.1)", "F.layer_norm(x * 0.1, (64,), eps=1e-12)"),
        ("layer_norm(x * 0.02)", "layer_norm(x * 0.02, 1e-3)", {}, BF16),
        ("layer_norm(x * 0.02)", "layer_norm(x * 0.02, 1e-6)", {}, FP16),
        ("F.normalize(x * 1e-8)", "F.normalize(x * 1e-8, eps=1e-6)"),
        ("model(image)", None, model("nn.BatchNorm2d(8, eps=1e-3)"), model("nn.BatchNorm2d(8)")),
        ("model(x)", None, training("Adam", "1e-3, eps=1e-6"), model("mlp(2)") | training("Adam")),
    ),
    *family("swapped axes", True,
        ("x @ w", "x @ w.t()"),
        ("x @ w", "x @ w.t()", BF16),
        ("w.softmax(0)", "w.softmax(1)"),
        ("image.mean(2)", "image.mean(3)"),
        ("model(image)", "model(image.mT).mT", {}, model("convnet(6)", mode="train")),
        ("attention(q, k, v)", "attention(k, q, v)"),
        ("attention(q, k, v, future)", "attention(q, k, v, future.t())", {}, FP16),
        ("x.view(32, 8, 8) * 1e-8", "x.view(32, 8, 8).mT * 1e-8"),
    ),
    *family("missing gradient term", True,
        ("layer_norm(x)", "layer_norm(x, hold=torch.detach)", {}, GRADIENTS),
        ("layer_norm(x)", "layer_norm(x, hold_mean=torch.detach)", {}, GRADIENTS),
        ("layer_norm(x)", "layer_norm(x, hold=torch.detach)", {}, GRADIENTS | BF16),
        ("long.softmax(1)", "long.exp() / long.exp().sum(1, True).detach()", {}, GRADIENTS),
        ("x * x.sigmoid()", "x * x.sigmoid().detach()", {}, GRADIENTS | FP16),
        ("attention(q, k, v)", "attention(q, k.detach(), v)", {}, GRADIENTS),
        ("model(x)", "model[12:](leak(model[:12](x), 0.01))", {}, model("mlp(8)", gradients=True)),
        ("x + 1e-2 * x @ w", "x + 1e-2 * x.detach() @ w", {}, GRADIENTS),
    ),
    *family("stale buffer", True,
        *(("model(x)", None, model(f"Average({rate}, 'stale')"), model(f"Average({rate})")) for rate in (0.1, 1e-3, 1e-6)),
        ("model(x)", None, model("Average(0.1, 'tail')"), model("Average(0.1)")),
        ("model(x)", None, model("Average(0.1, 'stale')"), model("Average(0.1)") | BF16),
        ("model(x)", None, model("nn.BatchNorm1d(64, momentum=0.0)"), model("nn.BatchNorm1d(64)", mode="train")),
        ("model(x)", None, model("nn.BatchNorm1d(64, momentum=0.09)"), model("nn.BatchNorm1d(64)", mode="train")),
        ("model(image)", "(model(image), model(image))[0]", {}, model("convnet(1)", mode="train")),
    ),
    *family("zeros", True,
        *((f"x @ w * {s}", "x @ w * 0") for s in ("1e-8", "1e-5", "1e8")),
        ("long.softmax(1)", "long * 0", {}, FP16),
        ("long.softmax(1)", "long * 0", BF16),
        ("(x, x * 1e-7)", "(x, x * 0)"),
        ("x.exp() * 1e-6", "(x.exp() * 1e-6).detach() + 0 * x", {}, GRADIENTS),
        ("(x - 3).relu()", "x * 0"),
    ),
    *family("skipped update", True,
        *(("model(x)", None, training(name, "0.0"), model("mlp(2)") | training(name, rate)) for name in ("SGD", "Adam") for rate in ("1e-2", "1e-5")),
        ("model(x)", None, training(parameters="model[3:].parameters()"), model("mlp(2)") | training()),
        ("model(x)", None, training(parameters="list(model.parameters())[:-1]"), model("mlp(2)") | training()),
        ("model(x)", None, training("AdamW", "1e-3, weight_decay=0"), model("mlp(2)") | training("AdamW", "1e-3, weight_decay=0.1")),
        ("model(x)", None, training(options="0.0"), model("mlp(2)") | training(options="0.5") | BF16),
    ),
]  # fmt: skip

# Bugs of any size: the baseline, the variant with %s for the size, and shared keys.
SIZED_BUGS = {
    "one wrong element": (
        "x @ w",
        "bump(x[:, :32] @ w[:32] + x[:, 32:] @ w[32:], %s)",
        {},
    ),
    "all elements scaled": (
        "x @ w",
        "(x[:, :32] @ w[:32] + x[:, 32:] @ w[32:]) * (1 + %s)",
        {},
    ),
    "tail partly dropped": (
        "x @ w",
        "x[:, :-1] @ w[:-1] + x[:, -1:] @ w[-1:] * (1 - %s)",
        {},
    ),
    "epsilon, beside a variance of 1": (
        "layer_norm(x)",
        "F.layer_norm(x, (64,), eps=1e-5 + %s)",
        {},
    ),
    "transpose mixed in": ("x @ w", "x @ torch.lerp(w, w.t(), %s)", {}),
    "gradient term partly lost": (
        "layer_norm(x)",
        "layer_norm(x, hold=lambda t: leak(t, %s))",
        GRADIENTS,
    ),
    "buffer partly stale": (
        "model(x)",
        "model(x * (1 - %s)) * 0 + x * 2",
        model("Average(0.1)"),
    ),
    "update partly skipped": (
        "model(x)",
        "leak(model(x), %s)",
        model("mlp(2)") | training(options="0.5"),
    ),
    "output shrunk toward zeros": ("long.softmax(1)", "long.softmax(1) * (1 - %s)", {}),
}


def verdict_of(statuses):
    """The gravest of a pair's statuses."""
    return max(statuses, key=["skipped", "pass", "inconclusive", "fail", "error"].index)

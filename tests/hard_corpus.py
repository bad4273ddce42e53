"""Families on which rounding does the most. Model-written, and right or wrong by construction.

They were written before the judge that they test, and are held out from setting its constants.
"""

from corpus import BF16, FP16, GRADIENTS, LAST, family, model

CODE = """
def flash(q, k, v, block=32, rescales=True):
    "Scores and weights in 16 bits, and sums in 32, as on a GPU."
    top = torch.full_like(q[..., :1], -math.inf, dtype=torch.float32)
    total, out = torch.zeros_like(top), torch.zeros_like(q, dtype=torch.float32)
    for keys, values in zip(k.split(block, -2), v.split(block, -2)):
        scores = (q @ keys.mT).float() / math.sqrt(q.shape[-1])
        new = top.maximum(scores.amax(-1, True))
        weights, fade = (scores - new).exp(), (top - new).exp()
        total = total * (fade if rescales else 1) + weights.sum(-1, True)
        out, top = out * fade + weights.to(v.dtype) @ values, new
    return (out / total).to(q.dtype)

def wide(function, *tensors):
    return function(*(t.float() for t in tensors)).to(tensors[0].dtype)

def rms_norm(x, weight, eps=1e-6, size=None):
    return x * (x.square().sum(-1, True) / (size or x.shape[-1]) + eps).rsqrt() * weight

def swiglu(x, w, gate=F.silu):
    return (gate(x @ w / 8) * (x @ w.t() / 8)) @ w

def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + cubic * x * x * x)))

def chunked_loss(x, w, labels, size=8):
    parts = zip(x.split(size), labels.split(size))
    losses = [F.cross_entropy((a @ w / 8).float(), b) for a, b in parts]
    return (sum(losses) / len(losses)).to(x.dtype)

def rotate(q, base=10000, wrap=lambda t: t):
    half = q.shape[-1] // 2
    speeds = base ** -(torch.arange(half, dtype=torch.float32) / half)
    angles = wrap(torch.arange(q.shape[-2], dtype=torch.float32)[:, None] * speeds)
    cos, sin, (a, b) = angles.cos().to(q.dtype), angles.sin().to(q.dtype), q.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

def relu_mlp(depth, norm=nn.Identity, activation=nn.ReLU):
    layers = [m for _ in range(depth) for m in (nn.Linear(64, 64), norm(64), activation())]
    for layer in layers[::3]:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers, nn.Linear(64, 64))

class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()

def resnet(depth):
    half = lambda: (nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
    blocks = (Residual(*half(), nn.ReLU(), *half()) for _ in range(depth))
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 64))

def relu_encoder(depth):
    layer = lambda: nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True)
    return nn.Sequential(*(layer() for _ in range(depth)))

def in_turn(x):
    "One running total, as atomic adds or a plain loop keep."
    places = torch.zeros(x.shape[-1], dtype=torch.int64)
    return x.new_zeros(*x.shape[:-1], 1).index_add(-1, places, x)[..., 0]

def in_blocks(x, size):
    return sum(part.sum(-1) for part in x.split(size, -1))

def welford(x, size=4096, merges=True):
    count, mean, squares = 0, 0, 0
    for part in x.split(size, -1):
        n, gap = part.shape[-1], part.mean(-1) - mean
        squares = squares + part.var(-1, correction=0) * n
        squares = squares + merges * gap.square() * count * n / (count + n)
        count += n
        mean = mean + gap * n / count
    return squares / count
"""
INPUTS = {"row": [4, 100_003], "sequence": [2, 1024, 64]}


def hard(name, is_bug, *rows):
    return [pair.extended(CODE, INPUTS) for pair in family(name, is_bug, *rows)]


def steps(optimizer="SGD", options="0.05, momentum=0.9", parameters="model.parameters()"):
    made = f"torch.optim.{optimizer}({parameters}, {options})"
    return {"mode": "train", "train": {"loss": "(output.float() - 1).square().mean()", "optimizer": made}}  # fmt: skip


def own_steps(*args, **options):
    return {"train": steps(*args, **options)["train"]}


ATTEND = "F.scaled_dot_product_attention(hq, hk, hv)"
RMS = "F.rms_norm(x, (64,), w[0], 1e-6)"
LOSS = "F.cross_entropy(x @ w / 8, labels)"
ADAM = "Adam", "1e-3"
AUTOCAST, HALF_AUTOCAST = {"autocast": "bfloat16"}, {"autocast": "float16"}
O1, O2 = ({"amp": level, "autocast": "bfloat16"} for level in ("O1", "O2"))

CORRECT = [
    *hard("fused 16-bit", False,
        (ATTEND, "flash(hq, hk, hv)", {}, BF16),
        (ATTEND, "flash(hq, hk, hv)", {}, FP16 | GRADIENTS),
        ("attention(hq, hk, hv)", "flash(hq, hk, hv, 16)", {}, BF16 | GRADIENTS),
        (RMS, "rms_norm(x, w[0])", {}, BF16 | GRADIENTS),
        ("rms_norm(x, w[0])", "wide(rms_norm, x, w[0])", {}, FP16 | GRADIENTS),
        ("wide(swiglu, x, w)", "swiglu(x, w, lambda t: t * t.sigmoid())", {}, BF16 | GRADIENTS),
        ("F.gelu(x, approximate='tanh')", "tanh_gelu(x)", {}, BF16 | GRADIENTS),
        (LOSS, "chunked_loss(x, w, labels)", {}, BF16 | GRADIENTS),
        ("wide(rotate, sequence)", "rotate(sequence)", {}, BF16),
        ("(x @ w + w[0]).relu()", "torch.addmm(w[0], x, w).relu()", {}, BF16 | GRADIENTS),
    ),
    *hard("deep ReLU training", False,
        ("model(x)", "by_halves(model, x)", {}, model("relu_mlp(16)") | steps(options="0.01, momentum=0.9")),
        ("model(x)", "by_halves(model, x)", {}, model("relu_mlp(24, nn.LayerNorm)") | steps(*ADAM)),
        ("model(x)", "by_halves(model, x)", {}, model("relu_mlp(12, nn.BatchNorm1d)") | steps(*ADAM)),
        ("model(image)", None, LAST, model("resnet(8)") | steps()),
        ("model(image)", None, LAST, model("resnet(8)") | steps("AdamW", "1e-3")),
        ("model(image)", None, own_steps("Adam", "1e-3, fused=True"), model("resnet(6)") | steps(*ADAM)),
        ("model(tokens)", "torch.cat([model(t[None]) for t in tokens])", {}, model("relu_encoder(6)") | steps("AdamW", "1e-3")),
        ("model(x)", "by_halves(model, x)", {}, model("relu_mlp(32, nn.LayerNorm)", gradients=True)),
    ),
    *hard("long sums", False,
        ("row.sum(1)", "in_turn(row)"),
        ("row.square().sum(1)", "in_turn(row.square())"),
        ("in_turn(row.abs())", "row.abs().sum(1)"),
        ("row.exp().mean()", "in_blocks(row.exp().flatten(), 256) / row.numel()"),
        ("row @ row.t()", "in_blocks(row[:, None] * row, 1024)"),
        ("(row + 10).var(1, correction=0)", "welford(row + 10)"),
        ("row.softmax(1)", "row.exp() / in_turn(row.exp())[:, None]"),
        ("row.norm(dim=1)", "row.square().sum(1).sqrt()", {}, GRADIENTS),
        ("row.abs().sum(1)", "wide(lambda t: in_blocks(t.abs(), 1024), row)", {}, BF16),
        ("row.mean(1)", "wide(lambda t: in_turn(t) / t.shape[1], row)", {}, FP16),
    ),
    *hard("mixed precision", False,
        ("model(tokens)", None, AUTOCAST, model("encoder(4)", gradients=True)),
        ("model(image)", None, HALF_AUTOCAST, model("resnet(3)")),
        ("model(x)", None, O1, model("mlp(4, norm=nn.LayerNorm)") | steps(*ADAM)),
        ("model(x)", None, O2, model("mlp(4)") | steps(options="0.01, momentum=0.9")),
        ("model(image)", None, {"amp": "O1"}, model("resnet(2)") | steps()),
        ("model(x)", "by_halves(model, x).bfloat16()", {}, model("mlp(6, norm=nn.LayerNorm)", gradients=True) | AUTOCAST),
        ("attention(rotate(sequence), rotate(sequence).flip(0), sequence)", None, AUTOCAST),
        ("attention(rotate(sequence), rotate(sequence).flip(0), sequence)", None, BF16),
        (LOSS, "chunked_loss(x, w, labels)", AUTOCAST, GRADIENTS),
        ("(x.bfloat16() @ w.bfloat16()).float().softmax(1)", "(w.bfloat16().t() @ x.bfloat16().t()).float().softmax(0).t()"),
    ),
]  # fmt: skip

BUGS = [
    *hard("fused 16-bit", True,
        (ATTEND, "flash(hq, hk, hv, rescales=False)", {}, BF16),
        (ATTEND, "flash(hq * 1.03, hk, hv)", {}, BF16),
        (ATTEND, "bump(flash(hq, hk, hv), 0.5)", {}, BF16),
        (RMS, "rms_norm(x, w[0], size=63)", {}, FP16),
        (RMS, "rms_norm(x, w[0], 0.05)", {}, BF16),
        ("wide(swiglu, x, w)", "swiglu(x, w, lambda t: t * leak(t.sigmoid(), 0.2))", {}, BF16 | GRADIENTS),
        ("F.gelu(x, approximate='tanh')", "tanh_gelu(x, 0)", {}, BF16),
        (LOSS, "chunked_loss(x, w, labels, 12)", {}, BF16 | GRADIENTS),
    ),
    *hard("deep ReLU training", True,
        ("model(x)", None, own_steps(options="0.01, momentum=0.8"), model("relu_mlp(16)") | steps(options="0.01, momentum=0.9")),
        ("model(x)", None, own_steps("Adam", "1e-3, betas=(0.9, 0.99)"), model("relu_mlp(24, nn.LayerNorm)") | steps(*ADAM)),
        ("model(x)", "model[18:](leak(model[:18](x), 0.1))", {}, model("relu_mlp(12, nn.BatchNorm1d)") | steps()),
        ("model(image)", None, LAST | own_steps(parameters="model[1:].parameters()"), model("resnet(8)") | steps()),
        ("model(image)", None, LAST | own_steps("AdamW", "1e-3, weight_decay=0"), model("resnet(8)") | steps("AdamW", "1e-3, weight_decay=0.1")),
        ("model(image)", None, LAST | own_steps(options="0.05, momentum=0.9, nesterov=True"), model("resnet(6)") | steps()),
        ("model(x)", "model[48:](leak(by_halves(model[:48], x), 0.05))", {}, model("relu_mlp(32, nn.LayerNorm)", gradients=True)),
    ),
    *hard("long sums", True,
        ("row.sum(1)", "in_turn(row[:, :-3])"),
        ("row.square().sum(1)", "in_blocks(row[:, : 97 * 1024].square(), 1024)"),
        ("row.abs().sum(1)", "in_blocks(row.abs().half(), 64).float()"),
        ("(row + 1000).var(1, correction=0)", "(row + 1000).square().mean(1) - (row + 1000).mean(1).square()"),
        ("row.cumsum(1).var(1, correction=0)", "welford(row.cumsum(1), merges=False)"),
        ("row.abs().sum(1)", "in_blocks(row.abs(), 64)", {}, BF16),
        ("row.softmax(1)", "row.exp() / row[:, :-100].exp().sum(1, True)"),
    ),
    *hard("mixed precision", True,
        ("model(tokens)", "model[2:](leak(model[:2](tokens), 0.1))", AUTOCAST, model("encoder(4)", gradients=True)),
        ("model(x)", None, O1 | own_steps("Adam", "1.2e-3"), model("mlp(4, norm=nn.LayerNorm)") | steps(*ADAM)),
        ("model(x)", None, O2 | own_steps(options="0.01"), model("mlp(4)") | steps(options="0.01, momentum=0.9")),
        ("rotate(sequence)", "rotate(sequence, wrap=lambda t: t.to(sequence.dtype))", {}, BF16),
        ("rotate(sequence)", "rotate(sequence, 10500)", BF16),
        ("rotate(sequence, wrap=lambda t: t @ torch.eye(32))", None, AUTOCAST),
        ("(x + 300).var(1)", None, BF16),
        ("model(x)", "model(x.bfloat16().float())", {}, model("mlp(4)")),
    ),
]  # fmt: skip

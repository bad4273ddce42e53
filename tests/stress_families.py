"""Model-written kernels for `stress`: each right in four forms, and wrong on some inputs in others.

The split into tuning and held-out families was made before any was run: every second one is held out.
A bug is one replacement in the kernel's text, and agrees on normal draws of the usual sizes.
"""

import textwrap
from dataclasses import dataclass, field

ROWS = {"x": ["rows", "n"]}
TWO = {"x": ["rows", "n"], "y": ["rows", "n"]}
QKV = {"q": ["rows", 16], "k": ["n", 16], "v": ["n", 16]}


def indices(size, high):
    return {"shape": size, "dtype": "int64", "range": [0, high]}


@dataclass
class Family:
    name: str
    inputs: dict
    reference: str
    body: str  # Of `kernel`, which takes the model and the inputs.
    others: list
    bugs: dict
    more: dict = field(default_factory=dict)

    @property
    def arguments(self):
        return ", ".join([*(["model"] if "model" in self.more else []), *self.inputs])

    @property
    def kernel(self):
        body = textwrap.indent(textwrap.dedent(self.body).strip(), "    ")
        return f"KEPT = {{}}\ndef kernel({self.arguments}):\n{body}\n"

    def variant(self, code):
        return {"code": code, "call": f"kernel({self.arguments})"}

    def correct(self):
        others = {f"form {index}": {"call": call} for index, call in enumerate(self.others, 2)}
        return {"kernel": self.variant(self.kernel)} | others

    def wrong(self):
        assert all(old in self.kernel for old, _ in self.bugs.values()), self.name
        return {k: self.variant(self.kernel.replace(*swap)) for k, swap in self.bugs.items()}

    def spec(self, variants, dtype):
        more = dict(self.more)
        checks = {"equivalence": {"gradients": more.pop("gradients", False)}, "stress": None}
        top = {"params": {"rows": 8, "n": 64}, "threads": 1, "dtype": dtype, "inputs": self.inputs}
        variants = {"reference": {"call": self.reference}} | variants
        return top | more | {"variants": variants, "checks": checks}


FAMILIES = [
    Family(
        "softmax", ROWS, "x.softmax(-1)",
        """
        top = torch.full_like(x[:, :1], -math.inf)
        total = torch.zeros_like(top)
        for start in range(0, x.shape[1], 32):
            block = x[:, start : start + 32]
            new = torch.maximum(top, block.amax(1, True))
            total = total * (top - new).exp() + (block - new).exp().sum(1, True)
            top = new
        return (x - top).exp() / total
        """,
        ["(e := (x - x.amax(1, True)).exp()) / e.sum(1, True)", "x.log_softmax(1).exp()", "x.t().softmax(0).t()"],
        {
            "maximum from zero": ("-math.inf", "0"),
            "one maximum for all rows": ("block.amax(1, True)", "block.max()"),
            "no tail": ("x.shape[1], 32)", "max(1, x.shape[1] - 31), 32)"),
        },
    ),
    Family(
        "logsumexp", ROWS, "x.logsumexp(-1)",
        """
        wide = F.pad(x, (0, -x.shape[1] % 16), value=-math.inf)
        top = wide.amax(1, True)
        return (wide - top).exp().sum(1).log() + top[:, 0]
        """,
        ["x.logcumsumexp(1)[:, -1]", "x.amax(1) - x.log_softmax(1).amax(1)", "x.flip(1).logsumexp(1)"],
        {
            "padded with zeros": ("value=-math.inf", "value=0"),
            "shifted by the mean": ("wide.amax(1, True)", "x.mean(1, True)"),
            "squeezes all": ("+ top[:, 0]", ".squeeze() + top.squeeze()"),
        },
    ),
    Family(
        "layer norm", ROWS, "model(x)",
        """
        mean = x.mean(1, True)
        variance = (x - mean).square().mean(1, True)
        return (x - mean) * (variance + 1e-5).rsqrt() * model.weight + model.bias
        """,
        [
            "(x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt() * model.weight + model.bias",
            "F.layer_norm(x, (n,)) * model.weight + model.bias",
            "F.layer_norm(x.flip(1), (n,), model.weight.flip(0), model.bias.flip(0)).flip(1)",
        ],
        {
            "one pass": ("(x - mean).square().mean(1, True)", "x.square().mean(1, True) - mean.square()"),
            "epsilon outside": ("(variance + 1e-5).rsqrt()", "(variance.sqrt() + 1e-5).reciprocal()"),
            "bias before weight": ("* model.weight + model.bias", "* model.weight + model.bias * model.weight"),
        },
        {"model": "nn.LayerNorm(n)"},
    ),
    Family(
        "rms norm", ROWS, "model(x)",
        """
        total = torch.zeros_like(x[:, :1])
        for block in range((x.shape[1] + 31) // 32):
            total = total + x[:, block * 32 : (block + 1) * 32].square().sum(1, True)
        return x * (total / x.shape[1] + 1e-6).rsqrt() * model.weight
        """,
        [
            "x / (x.square().mean(1, True) + 1e-6).sqrt() * model.weight",
            "x * model.weight * (x.norm(dim=1, keepdim=True).square() / n + 1e-6).rsqrt()",
            "(x.float() * (x.float().square().mean(1, True) + 1e-6).rsqrt()).to(dtype) * model.weight",
        ],
        {
            "another epsilon": ("1e-6", "1e-8"),
            "divides by the padded size": ("total / x.shape[1]", "total / (block * 32 + 32)"),
            "weight squared": ("* model.weight", "* model.weight.square()"),
        },
        {"model": "nn.RMSNorm(n, 1e-6)"},
    ),
    Family(
        "matmul", {"a": ["rows", "n"], "b": ["n", "m"]}, "a @ b",
        """
        out = a.new_zeros(a.shape[0], b.shape[1])
        for i in range(0, a.shape[0], 8):
            for k in range(0, a.shape[1], 32):
                out[i : i + 8] += a[i : i + 8, k : min(k + 32, a.shape[1])] @ b[k : k + 32]
        return out
        """,
        ["(a[:, :, None] * b).sum(1)", "(b.t() @ a.t()).t()", "torch.einsum('ik,kj->ij', a.flip(1), b.flip(0))"],
        {
            "sides mixed up": ("range(0, a.shape[1], 32)", "range(0, b.shape[1], 32)"),
            "one tile of rows": ("range(0, a.shape[0], 8)", "range(1)"),
            "through float16": ("return out", "return out.clamp(-65504, 65504)"),
        },
        {"params": {"rows": 8, "n": 64, "m": 64}},
    ),
    Family(
        "attention", QKV, "F.scaled_dot_product_attention(q, k, v)",
        """
        extra = -len(k) % 32
        scores = q @ F.pad(k, (0, 0, 0, extra)).t() / 4
        scores = scores.masked_fill(torch.arange(len(k) + extra) >= len(k), -math.inf)
        weights = (scores - scores.amax(1, True)).exp()
        return weights @ F.pad(v, (0, 0, 0, extra)) / weights.sum(1, True)
        """,
        ["(q @ k.t() / 4).softmax(1) @ v", "((q / 4) @ k.t()).softmax(1) @ v", "(v.t() @ (k @ q.t() / 4).softmax(0)).t()"],
        {
            "mask of -1e4": ("-math.inf", "-1e4"),
            "scores clipped": ("(scores - scores.amax(1, True))", "scores.clamp(max=40)"),
            "mask off by one": (">= len(k)", "> len(k)"),
        },
    ),
    Family(
        "row maximum", ROWS, "x.amax(1)",
        """
        wide = F.pad(x, (0, -x.shape[1] % 8), value=-math.inf).contiguous()
        return wide.view(len(x), -1, 8).amax(2).amax(1)
        """,
        ["x.max(1).values", "-(-x).amin(1)", "x.sort(1).values[:, -1]"],
        {
            "padded with zeros": ("value=-math.inf", "value=0"),
            "starts from -1000": (".amax(1)", ".amax(1).clamp(min=-1000)"),
            "strides taken for granted": ("F.pad(x,", "F.pad(x.as_strided(x.shape, (x.shape[1], 1)),"),
        },
    ),
    Family(
        "softplus", ROWS, "F.softplus(x)",
        """
        return x.clamp(min=0) + (-x.abs()).exp().log1p()
        """,
        ["torch.logaddexp(x, torch.zeros_like(x))", "-F.logsigmoid(-x)", "torch.where(x > 20, x, x.exp().log1p())"],
        {
            "naive": ("x.clamp(min=0) + (-x.abs()).exp().log1p()", "x.exp().log1p()"),
            "input clipped": ("x.clamp(min=0)", "x.clamp(0, 88)"),
            "output reused": ("return x.clamp(min=0) + (-x.abs()).exp().log1p()", "return KEPT.setdefault(x.shape, x.new_empty(x.shape)).copy_(F.softplus(x))"),
        },
    ),
    Family(
        "cosine", TWO, "F.cosine_similarity(x, y)",
        """
        lengths = x.square().sum(1).sqrt().clamp(min=1e-8) * y.square().sum(1).sqrt().clamp(min=1e-8)
        return (x * y).sum(1) / lengths
        """,
        [
            "(F.normalize(x, eps=1e-8) * F.normalize(y, eps=1e-8)).sum(1)",
            "F.cosine_similarity(y.t(), x.t(), 0)",
            "torch.linalg.vecdot(x, y) / x.norm(dim=1).clamp(min=1e-8) / y.norm(dim=1).clamp(min=1e-8)",
        ],
        {
            "no floor": (".clamp(min=1e-8)", ""),
            "a floor on the product": ("/ lengths", "/ lengths.clamp(min=1e-5)"),
            "length cached by tensor": ("y.square().sum(1).sqrt()", "KEPT.setdefault(y, y.square().sum(1).sqrt())"),
        },
    ),
    Family(
        "cross entropy", ROWS | {"target": indices(["rows"], "n")}, "F.cross_entropy(x, target, reduction='none')",
        """
        z = x - x.amax(1, True)
        picked = z.reshape(-1)[torch.arange(len(x)) * x.shape[1] + target]
        return z.exp().sum(1).log() - picked
        """,
        [
            "-x.log_softmax(1).gather(1, target[:, None])[:, 0]",
            "x.logsumexp(1) - x[torch.arange(rows), target]",
            "-(x.log_softmax(1) * F.one_hot(target, n)).sum(1)",
        ],
        {
            "log of a probability": ("z.exp().sum(1).log() - picked", "-(picked.exp() / z.exp().sum(1)).log()"),
            "index in a byte": ("+ target]", "+ target.to(torch.int8)]"),
            "row stride as row length": ("* x.shape[1]", "* x.stride(0)"),
        },
    ),
    Family(
        "index add", {"x": ["rows", 16], "i": {"shape": ["rows"], "dtype": "int64", "range": [0, 1000]}},
        "x.new_zeros(1000, 16).index_add(0, i, x)",
        """
        out = x.new_zeros(1000, 16)
        for start in range(0, len(i), 256):
            out.index_put_((i[start : start + 256].clamp(0, 999),), x[start : start + 256], accumulate=True)
        return out
        """,
        [
            "F.one_hot(i, 1000).t().to(dtype) @ x",
            "x.new_zeros(1000, 16).scatter_add(0, i[:, None].expand_as(x), x)",
            "x.new_zeros(1000, 16).index_add(0, i.flip(0), x.flip(0))",
        ],
        {
            "duplicates overwrite": ("accumulate=True", "accumulate=False"),
            "last row lost": ("999", "998"),
            "row zero taken for padding": ("return out", "out[0] = 0\n    return out"),
        },
    ),
    Family(
        "embedding mean", {"w": [500, 16], "i": indices(["rows", "n"], 500)}, "F.embedding_bag(i, w, mode='mean')",
        """
        counts = w.new_zeros(len(i), 500, dtype=torch.float)
        counts.scatter_add_(1, i, torch.ones(i.shape))
        return (counts @ w.float() / max(i.shape[1], 1)).to(w.dtype)
        """,
        ["w[i].mean(1)", "F.embedding(i, w).sum(1) / n", "w.index_select(0, i.flatten()).view(rows, n, 16).mean(1)"],
        {
            "counts in five bits": ("counts @", "(counts % 32) @"),
            "at least two": ("i.shape[1], 1)", "i.shape[1], 2)"),
            "table cached by tensor": ("w.float()", "KEPT.setdefault(w, w.float().clone())"),
        },
    ),
    Family(
        "cumulative sum", ROWS, "x.cumsum(1)",
        """
        out, carry = torch.empty_like(x), 0
        for start in range(0, x.shape[1], 32):
            block = x[:, start : start + 32].float().cumsum(1)
            out[:, start : start + 32] = block + carry
            carry = carry + block[:, -1:]
        return out
        """,
        ["x @ torch.ones(n, n, dtype=dtype).triu()", "x.t().cumsum(0).t()", "x.double().cumsum(1).to(dtype)"],
        {
            "carry of one block": ("carry = carry + block", "carry = block"),
            "two blocks at most": ("range(0, x.shape[1], 32)", "range(0, min(x.shape[1], 64), 32)"),
            "flushes small values": ("return out", "return out.where(out.abs() > 1e-5, 0)"),
        },
    ),
    Family(
        "distances", {"x": ["rows", 16], "y": ["n", 16]}, "(x[:, None] - y).norm(dim=2)",
        """
        total = 0
        for start in range(0, 16, 8):
            total = total + (x[:, None, start : start + 8] - y[:, start : start + 8]).square().sum(2)
        return total.clamp(min=0).sqrt()
        """,
        [
            "(x[:, None] - y).square().sum(2).sqrt()",
            "torch.cdist(x.float(), y.float(), compute_mode='donot_use_mm_for_euclid_dist').to(dtype)",
            "(y[:, None] - x).norm(dim=2).t()",
        ],
        {
            "by a product": ("total.clamp(min=0).sqrt()", "(x.square().sum(1, True) + y.square().sum(1) - 2 * x @ y.t()).sqrt()"),
            "a floor": ("min=0", "min=1e-4"),
            "transposed when square": ("return total.clamp(min=0).sqrt()", "return (total.t() if len(x) == len(y) else total).sqrt()"),
        },
    ),
    Family(
        "folded batch norm", {"x": ["rows", 16, "n"]}, "model(x)",
        """
        scale = model.weight / (model.running_var + 1e-5).sqrt()
        return (x - model.running_mean[:, None]) * scale[:, None] + model.bias[:, None]
        """,
        [
            "model(x[..., None].flatten(2))",
            "model(x.mT.reshape(-1, 16)).view(rows, n, 16).mT",
            "F.batch_norm(x, model.running_mean, model.running_var) * model.weight[:, None] + model.bias[:, None]",
        ],
        {
            "mean added": ("x - model.running_mean", "x + model.running_mean"),
            "no square root": ("+ 1e-5).sqrt()", "+ 1e-5)"),
            "weight taken for positive": ("= model.weight", "= model.weight.abs()"),
        },
        {"model": "nn.BatchNorm1d(16)"},
    ),
    Family(
        "group norm", {"x": ["rows", 8, "n"]}, "model(x)",
        """
        groups = x.reshape(len(x), 2, -1)
        centred = groups - groups.mean(2, True)
        normed = centred / (centred.square().mean(2, True) + 1e-5).sqrt()
        return normed.view(x.shape) * model.weight[:, None] + model.bias[:, None]
        """,
        [
            "F.layer_norm(x.reshape(rows, 2, -1), (4 * n,)).view(x.shape) * model.weight[:, None] + model.bias[:, None]",
            "model(x.flip(2)).flip(2)",
            "torch.cat([model(part) for part in x.split(64)])",
        ],
        {
            "view": ("x.reshape(", "x.view("),
            "weight of the group": ("model.weight[:, None]", "model.weight[::4].repeat_interleave(4)[:, None]"),
            "no epsilon": (" + 1e-5", ""),
        },
        {"model": "nn.GroupNorm(2, 8)"},
    ),
    Family(
        "pooling", {"x": ["rows", 4, "n"]}, "F.max_pool1d(x, 2, ceil_mode=True)",
        """
        wide = F.pad(x, (0, x.shape[2] % 2), value=-math.inf)
        return torch.maximum(wide[..., 0::2], wide[..., 1::2])
        """,
        [
            "F.pad(x, (0, n % 2), mode='replicate').unflatten(2, (-1, 2)).amax(3)",
            "F.max_pool2d(x, (1, 2), ceil_mode=True)",
            "F.pad(x, (0, n % 2), value=-math.inf).unfold(2, 2, 2).max(3).values",
        ],
        {
            "padded with zeros": ("-math.inf", "0"),
            "padded in front": ("(0, x.shape[2] % 2)", "(x.shape[2] % 2, 0)"),
            "ties counted twice": ("torch.maximum(wide[..., 0::2], wide[..., 1::2])", "(a := wide[..., 0::2]).maximum(b := wide[..., 1::2]) * (1 + ((a == b) & (a.abs() > 5)))"),
        },
    ),
    Family(
        "convolution", {"x": ["rows", 4, "n"], "w": [6, 4, 3]}, "F.conv1d(x, w, padding=1)",
        """
        size = x.shape[2]
        wide = x.new_zeros(len(x), 4, size + 2)
        wide[..., 1 : size + 1] = x
        return sum(w[:, :, tap] @ wide[..., tap : tap + size] for tap in range(3))
        """,
        [
            "torch.einsum('bcnt,oct->bon', F.pad(x, (1, 1)).unfold(2, 3, 1), w)",
            "F.conv2d(x[:, :, None], w[:, :, None], padding=(0, 1))[:, :, 0]",
            "F.conv_transpose1d(x, w.transpose(0, 1).flip(2), padding=1)",
        ],
        {
            "workspace not cleared": ("x.new_zeros(len(x), 4, size + 2)", "KEPT.setdefault(len(x), x.new_zeros(len(x), 4, 600))"),
            "storage offset ignored": ("= x\n", "= x.as_strided(x.shape, x.stride(), 0)\n"),
            "filter cached by tensor": ("w[:, :, tap]", "KEPT.setdefault(w, w.clone())[:, :, tap]"),
        },
    ),
    Family(
        "swish backward", ROWS, "F.silu(x)",
        """
        class Swish(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.x = x
                return x * x.sigmoid()
            @staticmethod
            def backward(ctx, grad):
                x = ctx.x
                s = x.sigmoid()
                return grad.reshape(-1).view(x.shape) * (s + x * s * (-x).sigmoid())
        return Swish.apply(x)
        """,
        ["x * x.sigmoid()", "x * F.logsigmoid(x).exp()", "F.glu(torch.cat([x, x], 1))"],
        {
            "overflow in backward": ("x * s * (-x).sigmoid()", "x * (-x).exp() / (1 + (-x).exp()) ** 2"),
            "gradient taken for contiguous": ("grad.reshape(-1)", "grad.as_strided((grad.numel(),), (1,))"),
            "saved in a global": ("ctx.x", "KEPT['x']"),
        },
        {"gradients": True},
    ),
    Family(
        "norm backward", ROWS, "x.norm(dim=1)",
        """
        class Norm(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.x = x
                return x.square().sum(1).sqrt()
            @staticmethod
            def backward(ctx, grad):
                length = ctx.x.norm(dim=1, keepdim=True)
                return grad[:, None] * (ctx.x / length).where(length > 0, 0)
        return Norm.apply(x)
        """,
        ["torch.linalg.vector_norm(x.t(), dim=0)", "x.flip(1).norm(dim=1)", "x.float().norm(dim=1).to(dtype)"],
        {
            "zero over zero": (".where(length > 0, 0)", ""),
            "epsilon in backward": ("ctx.x / length", "ctx.x / (length + 1e-5 + length.clamp(max=1e-3) - length.clamp(max=1e-3).square() * 1e3)"),
            "gradient's stride ignored": ("grad[:, None]", "grad.as_strided((len(grad), 1), (1, 1))"),
        },
        {"gradients": True},
    ),
    Family(
        "binary cross entropy", ROWS | {"t": {"shape": ["rows", "n"], "fill": "uniform"}},
        "F.binary_cross_entropy_with_logits(x, t, reduction='none').mean(1)",
        """
        return (x.clamp(min=0) - x * t + (-x.abs()).exp().log1p()).mean(1)
        """,
        [
            "(F.softplus(x) - x * t).mean(1)",
            "-(t * F.logsigmoid(x) + (1 - t) * F.logsigmoid(-x)).mean(1)",
            "torch.lerp(F.softplus(x), F.softplus(-x), t).sum(1) / n",
        ],
        {
            "no absolute value": ("x.clamp(min=0) - x * t + (-x.abs())", "x - x * t + (-x)"),
            "logits clipped": ("x.clamp(min=0) - x * t", "x.clamp(0, 100) - x.clamp(-100, 100) * t"),
            "a fixed count": (".mean(1)", ".sum(1) / 64"),
        },
    ),
    Family(
        "huber", TWO, "F.huber_loss(x, y, reduction='none', delta=8.0)",
        """
        gap = (x - y).abs()
        near = gap.clamp(max=8)
        return near * (gap - near / 2)
        """,
        [
            "torch.where((d := (x - y).abs()) < 8, d * d / 2, 8 * (d - 4))",
            "8 * F.smooth_l1_loss(x, y, reduction='none', beta=8.0)",
            "F.huber_loss(y.t(), x.t(), reduction='none', delta=8.0).t()",
        ],
        {
            "always squared": ("gap.clamp(max=8)", "gap"),
            "signed gap": ("gap = (x - y).abs()", "gap = x - y"),
            "one layout for both": ("(x - y)", "(x - y.as_strided(x.shape, x.stride()))"),
        },
    ),
    Family(
        "rounding", ROWS, "(x * 4).round().clamp(-128, 127) / 4",
        """
        steps = (x * 4).round()
        return steps.clamp(min=-128).clamp(max=127) * 0.25
        """,
        [
            "(x.clamp(-32, 31.75) * 4).round() / 4",
            "(x / 0.25).round().clamp(-128, 127).to(torch.int8).to(dtype) / 4",
            "F.hardtanh((x * 4).round(), -128, 127) / 4",
        ],
        {
            "wraps": ("steps.clamp(min=-128).clamp(max=127)", "steps.long().to(torch.int8).to(x.dtype)"),
            "symmetric": ("min=-128", "min=-120"),
            "signed zeros lost to sign": ("(x * 4).round()", "(x * 4).round() * (x / x)"),
        },
    ),
    Family(
        "top k", ROWS, "x.topk(min(4, n)).values",
        """
        rest, found = x.clone(), []
        for _ in range(min(4, x.shape[1])):
            value, place = rest.max(1, True)
            found.append(value)
            rest.scatter_(1, place, -math.inf)
        return torch.cat(found, 1)
        """,
        ["x.sort(1, True).values[:, :4]", "-(-x).topk(min(4, n), largest=False).values", "x.gather(1, x.argsort(1, True)[:, :4])"],
        {
            "taken ones become zero": ("-math.inf", "0"),
            "ties all taken at once": ("rest.scatter_(1, place, -math.inf)", "rest[rest == value] = -math.inf"),
            "always four": ("min(4, x.shape[1])", "4"),
        },
    ),
    Family(
        "masked mean", ROWS | {"mask": {"shape": ["rows", "n"], "dtype": "bool"}}, "(x * mask).sum(1) / mask.sum(1).clamp(min=1)",
        """
        count = mask.sum(1, dtype=torch.int32)
        return x.where(mask, 0).sum(1) / count.clamp(min=1)
        """,
        [
            "x.masked_fill(~mask, torch.nan).nanmean(1).nan_to_num(0)",
            "(x * (mask / mask.sum(1, True).clamp(min=1))).sum(1).to(dtype)",
            "torch.linalg.vecdot(x, mask.to(dtype)) / mask.count_nonzero(1).clamp(min=1)",
        ],
        {
            "empty rows": ("count.clamp(min=1)", "count"),
            "count in a byte": ("torch.int32", "torch.int8"),
            "mask cached by tensor": ("mask.sum(1, dtype=torch.int32)", "KEPT.setdefault(mask, mask.sum(1))"),
        },
    ),
    Family(
        "variance", ROWS, "x.var(1, False)",
        """
        count, mean, spread = 0, 0, 0
        for block in x.float().split(32, 1):
            size, own = block.shape[1], block.mean(1)
            gap = own - mean
            spread = spread + (block - own[:, None]).square().sum(1) + gap.square() * (count * size / (count + size))
            mean, count = mean + gap * (size / (count + size)), count + size
        return (spread / count).to(x.dtype)
        """,
        ["(x - x.mean(1, True)).square().mean(1)", "x.std(1, False).square()", "(x[:, :, None] - x[:, None]).square().mean((1, 2)) / 2"],
        {
            "blocks taken for whole": ("block.shape[1]", "32"),
            "running mean of two": ("gap * (size / (count + size))", "gap / (2 if count else 1)"),
            "a floor": ("(spread / count)", "(spread / count).clamp(min=1e-6)"),
        },
    ),
]  # fmt: skip
TUNING, HELD_OUT = FAMILIES[::2], FAMILIES[1::2]

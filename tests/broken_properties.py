"""Thirty model-written faults over the seven properties, each beside its correct twin.

`w` is true in the wrong one. Every second fault was held out: written with the rest, and not
looked at until the check was done.
"""

CODE = """
def attend(q, k, v, allowed):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return scores.masked_fill(~allowed, torch.finfo(scores.dtype).min).softmax(-1) @ v

def past(n, m=None, ahead=0):
    return torch.ones(n, m or n).tril((m or n) - n + ahead).bool()

def rotated(x, positions):
    angles = (positions[..., None] * 100 ** -torch.linspace(0, 1, x.shape[-1] // 2)).to(x.dtype)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)

def fake_quantised(x, scale):
    return (x / scale).round() * scale

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.gate = nn.Linear(16, 48), nn.Linear(16, 16), nn.Linear(16, 4)
        self.conv, self.places = nn.Conv1d(16, 16, 3), nn.Embedding(300, 16)

    def split(self, x):
        return self.qkv(x).chunk(3, -1)

    def convolved(self, x, left=2):
        return self.conv(F.pad(x.mT, (left, 2 - left))).mT

def in_blocks(model, x, w):
    n = x.shape[1]
    block = torch.arange(n) // 16
    seen = past(n) | ((block[:, None] == block) & (block >= 1) & w)
    return attend(*model.split(x), seen)

def routed(model, x, w):
    chosen = F.one_hot(x[:, :4].argmax(-1), 4)
    kept = (chosen.cumsum(0) * chosen).sum(-1, keepdim=True) <= (2 if w else len(x))
    return model.out(x) * kept

def scanned(x, decay, state=None):
    state, found = torch.zeros_like(x[:, 0]) if state is None else state, []
    for t in range(x.shape[1]):
        found.append(state := state * decay[:, t] + x[:, t])
    return torch.stack(found, 1), state

def cached(model, x, state, offset=True, window=99, kept=99):
    (q, k, v), done = model.split(x), state[2] if state else 0
    positions = torch.arange(x.shape[1]) + (done if offset else 0)
    q, k = rotated(q, positions), rotated(k, positions)
    k, v = (torch.cat([state[0], k], 1), torch.cat([state[1], v], 1)) if state else (k, v)
    seen = past(q.shape[1], k.shape[1]) & ~past(q.shape[1], k.shape[1], -window)
    return attend(q, k, v, seen), (k[:, -kept:], v[:, -kept:], done + x.shape[1])

def streamed(model, x, state, w):
    whole = torch.cat([x.new_zeros(len(x), 2, 16) if state is None else state, x], 1)
    return model.conv(whole.mT).mT, F.pad(x, (0, 0, 2, 0))[:, -2:] if w else whole[:, -2:]

def running_mean(x, state, w):
    total, count = state or (0, 0)
    sums = x.cumsum(1) + total
    means = sums / (torch.arange(1, x.shape[1] + 1) + count)[:, None].to(x.dtype)
    return means, (sums[:, -1:], count + (1 if w else x.shape[1]))

def with_backward(forward, backward):
    class Made(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *given):
            ctx.save_for_backward(*given)
            return forward(*given)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)
    return Made.apply

def rms_backward(g, x, w):
    r = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return r * g - x * r ** 3 * (g * x).sum(-1, keepdim=True) / (x.shape[-1] - w)

def softmax_backward(g, x, w):
    y = (x / 2).softmax(-1)
    return y * (g - (g * y).sum(-1, keepdim=True)) / (1 if w else 2)

def gelu_backward(g, x, w):
    return torch.ops.aten.gelu_backward(g, x, approximate="tanh" if w else "none")

def gather_backward(g, table, ids, w):
    return torch.zeros_like(table).index_put_((ids,), g, accumulate=not w), None

class Scaled(nn.Linear):
    def __init__(self, w):
        super().__init__(16, 16)
        self.register_buffer("largest", torch.ones(()), persistent=not w)

    def forward(self, x):
        y = super().forward(x)
        self.largest.lerp_(y.detach().abs().max(), 0.1)
        return y / self.largest.clone()

class Warmed(nn.Linear):
    def __init__(self, w):
        super().__init__(16, 16)
        self.steps, self.w = 0, w

    def get_extra_state(self):
        return 0 if self.w else self.steps

    def set_extra_state(self, steps):
        self.steps = steps

    def forward(self, x):
        self.steps += 1
        return super().forward(x) * min(1, self.steps / 8)

class Counting(torch.optim.Adam):
    def __init__(self, parameters, w):
        super().__init__(parameters, 0.05)
        self.w = w

    def load_state_dict(self, saved):
        super().load_state_dict(saved)
        for state in self.state.values() if self.w else ():
            state["step"].zero_()

def decaying(w):
    calls = []
    return (lambda step: calls.append(1) or 0.7 ** (len(calls) - 1)) if w else (lambda step: 0.7 ** step)
"""
X = {"x": ["batch", "length", 16]}
MASK = X | {"mask": {"shape": ["batch", "length"], "dtype": "int64", "fill": "ones"}}
POSITIONS = X | {"positions": "torch.arange(length).expand(batch, -1)"}
REAL, KEYS = "mask[..., None].to(x.dtype)", "mask.bool()[:, None]"
DOCUMENT = "(positions == 0).cumsum(1)"
SAME = f"(past(length) & ({DOCUMENT}[:, None] == {DOCUMENT}[..., None]))"
ROWS = {"x": ["batch", 16]}
CALLS = {
    "independent": {
        "a scale for the whole batch": (
            ROWS,
            "model.out(fake_quantised(x, (x.abs().max() if w else x.abs().amax(-1, True)) / 127))",
        ),
        "experts with a capacity": (ROWS, "routed(model, x, w)"),
        "statistics of the batch": (
            ROWS,
            "F.batch_norm(x, torch.zeros_like(x[0]), torch.ones_like(x[0]), training=w and batch > 1)",
        ),
        "one maximum for all rows": (
            ROWS,
            "(lambda e: e / e.sum(-1, True))((x - (x.max() if w else x.amax(-1, True))).exp())",
        ),
        "a view for a transpose": (
            X,
            "model.out(x.transpose(0, 1)).reshape(x.shape) if w else model.out(x.transpose(0, 1)).transpose(0, 1)",
        ),
    },
    "causal": {
        "a mask that is off by one": (X, "attend(*model.split(x), past(length, ahead=int(w)))"),
        "a convolution padded on both sides": (X, "model.convolved(x, 2 - w)"),
        "a norm over time": (X, "F.group_norm(x.mT, 2).mT if w else F.layer_norm(x, [16])"),
        "no mask within later blocks": (X, "in_blocks(model, x, w)"),
        "a mask of only -20": (
            X,
            "(x @ x.mT / 4 + torch.where(past(length), 0, -20 if w else -math.inf).to(x.dtype)).softmax(-1) @ x",
        ),
    },
    "padded": {
        "positions that count the pads": (
            MASK,
            f"attend(*model.split(x + model.places(torch.arange(length) if w else (mask.cumsum(1) - 1).clamp(min=0))), {KEYS})",
        ),
        "a convolution over the pads": (MASK, f"model.convolved(x if w else x * {REAL})"),
        "a maximum over zeroed pads": (
            MASK,
            f"(x * {REAL}).amax(1) if w else x.masked_fill({REAL} == 0, -math.inf).amax(1)",
        ),
        "the first row's mask for all": (
            MASK,
            f"attend(*model.split(x), {KEYS}[:1] if w else {KEYS})",
        ),
    },
    "packed": {
        "attention across documents": (
            POSITIONS,
            f"attend(*model.split(x), past(length) if w else {SAME})",
        ),
        "positions that run on": (
            POSITIONS,
            f"attend(*model.split(x + model.places(torch.arange(length) if w else positions)), {SAME})",
        ),
        "a shift across the border": (
            POSITIONS,
            "x + F.pad(x, (0, 0, 1, -1)) * (1 if w else positions[..., None] > 0)",
        ),
        "a state that is reset late": (
            POSITIONS,
            "scanned(x, (0.9 * (positions != int(w))[..., None]).to(x.dtype))[0]",
        ),
    },
    "incremental": {
        "rotary positions without the offset": (X, "cached(model, x, STATE, offset=not w)"),
        "a window's cache that is one short": (
            X,
            "cached(model, x, STATE, window=5, kept=3 if w else 4)",
        ),
        "a convolution's state from one piece": (X, "streamed(model, x, STATE, w)"),
        "a count of calls for one of tokens": (X, "running_mean(x, STATE, w)"),
    },
    "derivative": {
        "a mean over one too few": (
            X,
            "with_backward(lambda x: F.rms_norm(x, [16], eps=1e-6), lambda g, x: rms_backward(g, x, int(w)))(model.out(x))",
        ),
        "a temperature left out": (
            X,
            "with_backward(lambda x: (x / 2).softmax(-1), lambda g, x: softmax_backward(g, x, w))(model.out(x)).relu()",
        ),
        "the backward of another GELU": (
            X,
            "with_backward(F.gelu, lambda g, x: gelu_backward(g, x, w))(model.out(x))",
        ),
        "duplicates that overwrite": (
            {"ids": {"shape": [40], "dtype": "int64", "range": [0, 100]}},
            "with_backward(lambda t, i: t[i], lambda *a: gather_backward(*a, w))(model.places.weight, ids)",
        ),
    },
}
ADAM = "torch.optim.Adam(model.parameters(), 0.05)"
TRAINED = {
    "a buffer that is not persistent": {"model": "Scaled(w)", "train": {"optimizer": ADAM}},
    "a count in a plain attribute": {"model": "Warmed(w)", "train": {"optimizer": ADAM}},
    "an optimizer that forgets its step": {
        "model": "nn.Linear(16, 16)",
        "train": {"optimizer": "Counting(model.parameters(), w)"},
    },
    "a schedule that counts by itself": {
        "model": "nn.Linear(16, 16)",
        "train": {
            "optimizer": ADAM,
            "scheduler": "torch.optim.lr_scheduler.LambdaLR(optimizer, decaying(w))",
        },
    },
}
OPTIONS = {"independent": "batch", "causal": "length", "packed": "length", "derivative": True}
OPTIONS |= {"padded": {"along": "length", "mask": "mask"}}


def spec_of(part, option, **keys):
    usual = {"params": {"batch": 4, "length": 12}, "sweep": {"w": [False, True]}, "threads": 1}
    return usual | {"code": CODE, "checks": {"invariants": {part: option}}} | keys


def specs():
    for part, calls in CALLS.items():
        for name, (inputs, call) in calls.items():
            option = OPTIONS.get(part, {"along": "length", "call": call.replace("STATE", "state")})
            call = f"{call.replace('STATE', 'None')}[0]" if part == "incremental" else call
            yield name, (part, spec_of(part, option, inputs=inputs, model="Net()", call=call))
    for name, keys in TRAINED.items():
        train = keys["train"] | {
            "loss": "output.float().sin().square().mean()",
            "fresh_inputs": True,
        }
        yield name, (
            "resumed",
            spec_of("resumed", True, inputs=ROWS, model=keys["model"], train=train),
        )


FAULTS = dict(specs())
HELD_OUT = list(FAULTS)[1::2]

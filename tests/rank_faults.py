"""Sixteen silent faults of parallel training, each beside its correct twin. All are model-written.

They follow kinds of bug that are reported in public, and were all written before any was run.
"""

import json
from typing import NamedTuple

from support import ROOT

CODE = '''
import torch.distributed as dist
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Partial
from torch.nn.parallel import DistributedDataParallel as DDP

class Both(torch.autograd.Function):
    """One function on the way forward, and another on the way back."""

    @staticmethod
    def forward(ctx, x, there, back):
        ctx.back = back
        return there(x)

    @staticmethod
    def backward(ctx, gradient):
        return ctx.back(gradient), None, None

def summed(x, mesh):
    dist.all_reduce(x := x.clone(), group=mesh.get_group())
    return x

def own_part(x, mesh, dim):
    return x.chunk(mesh.size(), dim)[mesh.get_local_rank()].clone()

def all_parts(x, mesh, dim, order=1):
    parts = [torch.empty_like(x) for _ in range(mesh.size())]
    dist.all_gather(parts, x.contiguous(), group=mesh.get_group())
    return torch.cat(parts[::order], dim)

class Column(nn.Linear):
    reduces = True

    def forward(self, x):
        back = (lambda g: summed(g, self.mesh)) if self.reduces else torch.clone
        return super().forward(Both.apply(x, torch.clone, back))

class Head(Column):
    order = 1

    def forward(self, x):
        there = lambda part: all_parts(part, self.mesh, -1, self.order)
        return Both.apply(super().forward(x), there, lambda g: own_part(g, self.mesh, -1))

class Row(nn.Linear):
    reduces, adds_early = True, False

    def forward(self, x):
        x = F.linear(x, self.weight, self.bias if self.adds_early else None)
        if self.reduces:
            x = Both.apply(x, lambda part: summed(part, self.mesh), torch.clone)
        return x if self.bias is None or self.adds_early else x + self.bias.to(x.dtype)

class Vocabulary(nn.Embedding):
    slip = 0

    def forward(self, ids):
        ids = ids - self.mesh.get_local_rank() * (self.num_embeddings + self.slip)
        is_own = (ids >= 0) & (ids < self.num_embeddings)
        found = super().forward(ids * is_own) * is_own[..., None]
        return Both.apply(found, lambda part: summed(part, self.mesh), torch.clone)

class SequenceNorm(nn.LayerNorm):
    """Each rank works on its own positions."""

    reduces = True

    def forward(self, x):
        cut, join = lambda t: own_part(t, self.mesh, 1), lambda t: all_parts(t, self.mesh, 1)
        back = (lambda g: summed(g, self.mesh)) if self.reduces else torch.clone
        weights = (Both.apply(one, torch.clone, back) for one in (self.weight, self.bias))
        normed = F.layer_norm(Both.apply(x, cut, join), self.normalized_shape, *weights)
        return Both.apply(normed, join, cut)

def by_hand(words, width, mesh, path="", **flaw):
    model, n = transformer(words, width), mesh.size()
    model[0], model[4] = Vocabulary(words // n, width), Head(width, words // n, bias=False)
    for block in model[1:3]:
        block.q, block.k, block.v = (Column(width, width // n, bias=False) for _ in range(3))
        block.out, block.mlp_norm = Row(width // n, width, bias=False), SequenceNorm(width)
        block.up, block.down = Column(width, 4 * width // n), Row(4 * width // n, width)
    for module in model.modules():
        module.mesh = mesh
    vars(model.get_submodule(path)).update({k.removeprefix("own_"): v for k, v in flaw.items()})
    return model

def slices(baseline, mesh):
    def part(name, whole):
        module, kind = name.split(".")[-2:]
        if module in ("0", "4", "q", "k", "v", "up"):
            return own_part(whole, mesh, 0)
        return own_part(whole, mesh, 1) if module in ("out", "down") and kind == "weight" else whole

    return {name: part(name, whole) for name, whole in baseline.items()}

def average(model, mesh):
    for weight in model.parameters():
        weight.grad = summed(weight.grad, mesh) / mesh.size()

def planned(model, mesh, layout=None):
    plan = {f"1.{name}": ColwiseParallel() for name in "qkv"}
    return parallelize_module(model, mesh, plan | {"1.out": RowwiseParallel(output_layouts=layout)})

def each_sharded(model, mesh, left_out=None, undivided=None):
    for number, layer in enumerate(model):
        if number != left_out:
            fully_shard(layer, mesh=mesh)
        if number == undivided:
            layer.set_force_sum_reduction_for_comms(True)
            layer.set_gradient_divide_factor(1.0)
    return model

def clip(model):
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)

def clip_shards(model):
    gradients = [one.grad.to_local() for one in model.parameters()]
    torch._foreach_mul_(gradients, (0.1 / nn.utils.get_total_norm(gradients)).clamp(max=1).item())

def within(context, model, ids):
    with context:
        return model(ids)

class Unshared(ZeroRedundancyOptimizer):
    def _sync_params(self):
        pass

class Stages(Pipeline):
    def __init__(self, model, rank, device, scales=True):
        super().__init__(model, rank, device)
        self.scales = scales

    def forward(self, ids, labels):
        if ids.shape not in self.schedules:
            stage = PipelineStage(self.layers, int(self.is_last), 2, self.device)
            self.schedules[ids.shape] = ScheduleGPipe(stage, 2, token_loss, scale_grads=self.scales)
        return super().forward(ids, labels)

def tied(model):
    nn.init.normal_(model[0].weight, std=0.3)
    model[4].weight = model[0].weight
    return model

def sum_tied(model, rank, mesh):
    weight = model.layers[-rank].weight
    weight.grad = summed(weight.grad, mesh)
'''
BASES = {
    "plain": {},
    "clipped": {"train": {"before_step": "clip(model)"}},
    "tied": {"model": "tied(transformer(words, width))"},
}
# The words by which a reason gives each cause.
CAUSES = {
    "partial": "partial sum",
    "unaveraged": "nothing averages them",
    "scaled": "times the baseline's",
    "by ranks": "off by the number of ranks",
    "drifted": "drifted apart",
    "bias": "a bias that each rank adds",
    "order": "in the wrong places",
}


class Fault(NamedTuple):
    twin: dict
    change: dict  # To its twin.
    module: str  # That `explain` should name. Empty for a fault that is in all of the model.
    causes: tuple[str, ...] = ()  # Those that are true of some value.
    base: str = "plain"


def by_hand(flaw="", mesh="mesh"):
    return {"model": f"by_hand(words, width, {mesh}, {flaw})"}


def zero(kind):
    return {"train": {"optimizer": f"{kind}(model.parameters(), torch.optim.SGD, lr=0.1)"}}


BY_HAND = {"ranks": 2, "weights": "slices(baseline, mesh)"} | by_hand()
GRID = {"ranks": {"data": 2, "tensor": 2}, "split": {"data": "batch"}}
GRID |= {"weights": "slices(baseline, mesh['tensor'])"} | by_hand(mesh="mesh['tensor']")
GRID |= {"train": {"before_step": "average(model, mesh['data'])"}}
DDP = {"ranks": 2, "split": "batch", "model": "DDP(model)"}
FSDP = DDP | {"model": "each_sharded(model, mesh)"}
STAGES = {"ranks": 2, "output_ranks": [1], "model": "Stages(model, rank, device)"}
STAGES |= {"call": "model(ids, labels)", "train": {"loss": "output"}}

TUNING = {
    "partial_taken_for_whole": Fault(
        {"ranks": 2, "model": "planned(model, mesh)"},
        {"model": "planned(model, mesh, Partial())"},
        "1.out",
        ("partial", "drifted"),
    ),
    "column_backward_unreduced": Fault(
        BY_HAND, by_hand("'2.up', reduces=False"), "2.up", ("partial", "drifted")
    ),
    "bias_on_every_rank": Fault(BY_HAND, by_hand("'1.down', adds_early=True"), "1.down", ("bias",)),
    "sequence_norm_unreduced": Fault(
        BY_HAND, by_hand("'1.mlp_norm', reduces=False"), "1.mlp_norm", ("partial", "drifted")
    ),
    "ddp_bypassed": Fault(DDP, {"call": "model.module(ids)"}, "", ("unaveraged", "drifted")),
    "clipped_by_shard": Fault(
        FSDP, {"train": {"before_step": "clip_shards(model)"}}, "", ("scaled",), "clipped"
    ),
    "micro_batches_summed": Fault(
        STAGES, {"model": "Stages(model, rank, device, False)"}, "", ("scaled",)
    ),
    "zero_update_unshared": Fault(
        DDP | zero("ZeroRedundancyOptimizer"), zero("Unshared"), "", ("drifted",)
    ),
}
HELD_OUT = {
    "row_forward_unreduced": Fault(
        BY_HAND, by_hand("'2.down', reduces=False"), "2.down", ("partial", "drifted")
    ),
    "vocabulary_offset": Fault(BY_HAND, by_hand("'0', slip=-1"), "0"),
    "gathered_in_reverse": Fault(BY_HAND, by_hand("'4', order=-1"), "4", ("order",)),
    "wrong_group": Fault(
        GRID, by_hand("'2.out', own_mesh=mesh['data']", "mesh['tensor']"), "2.out", ("drifted",)
    ),
    "no_sync_left_on": Fault(
        DDP, {"call": "within(model.no_sync(), model, ids)"}, "", ("unaveraged", "drifted")
    ),
    "layer_left_unsharded": Fault(
        FSDP, {"model": "each_sharded(model, mesh, left_out=3)"}, "3", ("unaveraged", "drifted")
    ),
    "block_sums_for_mean": Fault(
        FSDP, {"model": "each_sharded(model, mesh, undivided=2)"}, "2", ("scaled", "by ranks")
    ),
    "tied_ends_unsummed": Fault(
        STAGES | {"train": {"loss": "output", "before_step": "sum_tied(model, rank, mesh)"}},
        {"train": {"loss": "output"}},
        "0",
        ("partial", "drifted"),
        "tied",
    ),
}
FAULTS = TUNING | HELD_OUT


def twin_of(name):
    """Faults with the same twin share its run."""
    own = FAULTS[name]
    return next(
        f"twin_of_{k}" for k, f in FAULTS.items() if (f.twin, f.base) == (own.twin, own.base)
    )


def spec_of(names, with_twins=True, equivalence=None, **more):
    """Of faults that have one base."""
    (base,) = {FAULTS[name].base for name in names}
    ids = {"shape": ["batch", 6], "dtype": "int64", "range": [0, "words"]}
    train = {"loss": "token_loss(output, labels)"}
    train |= {"optimizer": "torch.optim.SGD(model.parameters(), 0.1)"}
    variants = {twin_of(name): FAULTS[name].twin for name in names if with_twins}
    variants |= {name: FAULTS[name].twin | FAULTS[name].change for name in names}
    spec = {
        "params": {"batch": 4, "words": 16, "width": 16},
        "code": (ROOT / "specs/ranks/transformer.py").read_text() + CODE,
        "inputs": {"ids": ids, "labels": ids},
        "model": BASES[base].get("model", "transformer(words, width)"),
        "call": "model(ids)",
        "train": train | BASES[base].get("train", {}),
        "variants": {"single": None} | variants,
        "checks": {"equivalence": {"gradients": True, "steps": 1, "trials": 1}, "explain": None},
    }
    spec["checks"]["equivalence"] |= equivalence or {}
    return json.dumps(spec | more, indent=1)


def mixed_spec():
    """Two gross faults under autocast, beside an FSDP that gathers its weights in bfloat16."""
    spec = json.loads(spec_of(["partial_taken_for_whole", "ddp_bypassed"], with_twins=False))
    policy = "MixedPrecisionPolicy(param_dtype=torch.bfloat16)"
    spec["variants"]["fsdp"] = DDP | {"model": f"fully_shard(model, mesh=mesh, mp_policy={policy})"}
    return json.dumps(spec | {"autocast": "bfloat16"}, indent=1)


class Outcome(NamedTuple):
    fails: bool
    twin_passes: bool
    names_module: bool
    names_rank_and_tensor: bool
    causes: set[str]  # That a reason or `explain` gives.


def outcome_of(done, name):
    own, twin = ([r for r in done.results if r["variant"] == k] for k in (name, twin_of(name)))
    failed = [r for r in own if r["check"] == "equivalence" and r["status"] == "fail"]
    explained = [r["metrics"] for r in own if r["check"] == "explain" and r["status"] == "pass"]
    told = " ".join([r["reason"] for r in failed] + [k for one in explained for k in one["told"]])
    return Outcome(
        bool(failed),
        {r["status"] for r in twin} == {"pass"},
        [one["where"] for one in explained] == [FAULTS[name].module],
        all("on rank" in r["reason"] and r["metrics"]["path"] in r["reason"] for r in failed),
        {cause for cause, words in CAUSES.items() if words in told},
    )

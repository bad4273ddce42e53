import torch
from torch import nn


def make_targets(kind, batch):
    if kind == "spaced":  # No identity repeats, so the triplet term is zero.
        return torch.linspace(5, 624, batch).long()
    if kind == "grouped":  # Four images of each identity.
        return torch.linspace(5, 624, (batch + 3) // 4).long().repeat_interleave(4)[:batch]
    raise ValueError(f"targets must be spaced or grouped, not {kind!r}")


def batch_hard_triplet(features, labels, margin):
    squares = features.square().sum(1)
    distances = (squares[:, None] + squares - 2 * features @ features.t()).clamp(min=1e-12).sqrt()
    same = labels[:, None] == labels
    farthest_same = distances.masked_fill(~same, 0).amax(1)
    nearest_other = distances.masked_fill(same, torch.inf).amin(1)
    return (farthest_same - nearest_other + margin).relu().mean()


class CenterLoss(nn.Module):
    def __init__(self, identities):
        super().__init__()
        self.centers = nn.Parameter(torch.randn(identities, 2048))

    def forward(self, features, labels):
        return (features - self.centers[labels]).square().sum(1).mean()


def parameter_groups(model, rate, decay, bias_rate_factor, bias_decay):
    """One group for each distinct rate and decay."""
    groups = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_bias = name.endswith("bias")
            key = (rate * bias_rate_factor, bias_decay) if is_bias else (rate, decay)
            groups.setdefault(key, []).append(parameter)
    return [{"params": v, "lr": k[0], "weight_decay": k[1]} for k, v in groups.items()]


def optimizer_by_name(name, parameters, device, fused, **options):
    if fused and device.type == "npu":
        import torch_npu

        return getattr(torch_npu.optim, f"NpuFused{name}")(parameters, **options)
    if fused:
        options["fused"] = True
    return getattr(torch.optim, name)(parameters, **options)

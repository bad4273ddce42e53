"""The training workloads as plain torch loops, which share no code with the harness."""

import runpy

import torch
import torch.nn.functional as F
from torch import nn

from support import ROOT


def functional_losses(steps):
    torch.manual_seed(16)
    x = torch.randn(16, 64)
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    losses = []
    for step in range(steps):
        if step:
            torch.manual_seed(16 + 4096 * step)
            x = torch.randn(16, 64)
        loss = (model(x) ** 2).sum()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        with torch.no_grad():
            for weight, gradient in zip(model.parameters(), gradients, strict=True):
                weight -= gradient
        losses.append(loss.item())
    return losses


def triplet(features, labels):
    distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
    positive = torch.stack(
        [row[labels == label].max() for row, label in zip(distances, labels, strict=True)]
    )
    negative = torch.stack(
        [row[labels != label].min() for row, label in zip(distances, labels, strict=True)]
    )
    return F.margin_ranking_loss(negative, positive, torch.ones_like(positive), margin=0.3)


def reid_step(shape, labels, optimizer="Adam", rate=3.5e-4, bias_rate_factor=1):
    """A function that takes one step, and gives the loss and its triplet term."""
    torch.manual_seed(0)
    images = torch.randn(shape)
    model = runpy.run_path(ROOT / "specs/training/reid_model.py")["ReidNet"](751, 1, True, None)
    torch.manual_seed(4)
    centers = torch.randn(751, 2048, requires_grad=True)
    groups = [
        {"params": [weight], "lr": rate * (bias_rate_factor if "bias" in name else 1)}
        for name, weight in model.named_parameters()
        if weight.requires_grad
    ]
    extra = {"momentum": 0.9} if optimizer == "SGD" else {}
    first = getattr(torch.optim, optimizer)(groups, weight_decay=5e-4, **extra)
    second = torch.optim.SGD([centers], lr=0.5)

    def step():
        first.zero_grad()
        second.zero_grad()
        scores, features = model(images)
        logs = scores.log_softmax(1)
        identity = -(0.9 * logs[range(len(labels)), labels] + 0.1 * logs.mean(1)).mean()
        ranking = triplet(features, labels)
        loss = identity + ranking + 0.0005 * ((features - centers[labels]) ** 2).sum() / len(labels)
        loss.backward()
        centers.grad *= 2000
        first.step()
        second.step()
        return loss.item(), ranking.item()

    return step

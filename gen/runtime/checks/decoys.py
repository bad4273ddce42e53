"""Outputs that are wrong on purpose. Assertions that hold on them too prove nothing."""

from collections.abc import Iterator

import torch

from ..values.copying import Copier
from ..values.kinds import is_plain
from ..values.trees import tensors_in


def wrong_values(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if tensor.dtype == torch.bool:
        yield ~tensor
    elif not (tensor.is_floating_point() or tensor.is_complex()):
        yield from (tensor ^ 1, tensor.max() - tensor)
    else:
        wide = tensor.to(torch.cdouble if tensor.is_complex() else torch.double)
        size = float(wide.abs().nan_to_num(0, 0).square().mean().sqrt()) or 1
        drawn = torch.Generator().manual_seed(0)
        yield from (-wide, size * torch.randn(tensor.shape, generator=drawn))


def decoy_paths(output: object) -> list[str]:
    return [k for k, t in tensors_in(output, "output").items() if is_plain(t) and t.numel()]


def decoys_of(output: object, path: str) -> Iterator[object]:
    """Each is the output but for one tensor."""
    copier = Copier(torch.device("cpu"))
    tensor = tensors_in(output, "output")[path]
    for values in wrong_values(tensor.detach().cpu()):
        copier.memo = {id(tensor): values.to(tensor.dtype)}
        yield copier.tree(output)

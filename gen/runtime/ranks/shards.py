"""How a rank's tensor is like a part of the baseline's, where nothing says which part."""

import itertools
from collections.abc import Iterable, Iterator

import torch

MOST_OFFSETS = 256  # At which a shard is sought in the baseline's tensor.


def as_vector(value: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    return real.double().flatten().nan_to_num(1e150, 1e150, -1e150)


def starts_of_shards(size: int, whole: int) -> list[int]:
    """They are multiples of the size, or nearly so if the shards are uneven."""
    last = whole - size
    return sorted(range(last + 1), key=lambda k: min(k % max(1, size), last - k))[:16]


def shards_like(own: torch.Tensor, wholes: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    for whole in wholes:
        if own.dim() == whole.dim():
            corners = itertools.product(*map(starts_of_shards, own.shape, whole.shape))
            for corner in itertools.islice(corners, MOST_OFFSETS):
                yield whole[tuple(slice(k, k + n) for k, n in zip(corner, own.shape, strict=True))]
        elif own.numel() == whole.numel():
            yield whole.reshape(own.shape)


def error_as_shard(own: torch.Tensor, shards: Iterable[torch.Tensor]) -> float:
    errors = (own.dist(shard) / (shard.norm() + 1e-300) for shard in shards)
    return min(float(error.nan_to_num(1e9)) for error in errors)


def is_shuffled(own: torch.Tensor, shards: list[torch.Tensor], count: int, slack: float) -> bool:
    """Whether along some dimension each of `count` parts is right, but for its place."""
    return any(
        all(
            error_as_shard(part, shards_like(part, shards)) <= slack
            for part in own.chunk(count, dim)
        )
        for dim in range(own.dim())
        if count > 1 and own.shape[dim] % count == 0
    )


def is_offset(own: torch.Tensor, shards: list[torch.Tensor], slack: float) -> bool:
    """Whether all rows are off by one vector."""
    gaps = ((own - shard).flatten(0, -2) for shard in shards if own.dim() > 1)
    return any(len(gap) > 1 and gap.dist(gap.mean(0)) <= slack * gap.norm() for gap in gaps)

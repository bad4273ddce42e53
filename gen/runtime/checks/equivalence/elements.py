"""Going through the elements of large tensors in little memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ...values.kinds import kind_of, positions_of

# Its temporaries stay in the cache, and torch keeps it to one thread: on a busy machine, several
# would wait for each other at every operator.
CHUNK = 2**15 - 8
SAMPLE = 2**18  # The most elements of a tensor that stand for all of it.


class Elements:
    """Those of two saved tensors of one shape; of two sparse ones, those that either holds."""

    def __init__(self, expected: torch.Tensor, actual: torch.Tensor) -> None:
        self.positions: torch.Tensor | None = None
        if expected.is_sparse and actual.is_sparse:
            self.positions = torch.cat([positions_of(expected), positions_of(actual)]).unique()
        self.shape = expected.shape
        self.b, self.v = self.flat(expected), self.flat(actual)
        self.step = len(self.b) // SAMPLE * 2 + 1  # Of a sample. Odd, so as to meet every column.

    def flat(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.positions is None:
            return (
                kind_of(tensor).numbers(tensor.to_dense() if tensor.is_sparse else tensor).flatten()
            )
        if not tensor.is_sparse:
            return tensor.flatten()[self.positions]
        own, values = positions_of(tensor), tensor.values().flatten()
        found = values.new_zeros(len(self.positions))
        found[torch.isin(self.positions, own)] = values[torch.isin(own, self.positions)]
        return found

    def chunks(self, *others: torch.Tensor, finite: bool = True) -> Iterator[list[torch.Tensor]]:
        """The baseline's, the variant's and other flat values, wide; 0 where `b` is not finite."""
        for start in range(0, len(self.b), CHUNK):
            yield self.widened(
                [t[start : start + CHUNK] for t in (self.b, self.v, *others)], finite
            )

    def sample(self, *others: torch.Tensor) -> list[torch.Tensor]:
        return self.widened([t[:: self.step] for t in (self.b, self.v, *others)], True)

    @staticmethod
    def widened(pieces: list[torch.Tensor], finite: bool) -> list[torch.Tensor]:
        wide = [piece.to(torch.cdouble if piece.is_complex() else torch.double) for piece in pieces]
        if finite and not wide[0].sum().isfinite():
            return [piece.where(wide[0].isfinite(), 0) for piece in wide]
        return wide

    def describe(self, badness: Iterator[torch.Tensor], against: str) -> str | None:
        """What differs, if anything. Each chunk's badness is positive where they do."""
        count, worst, place = 0, 0.0, 0
        for number, values in enumerate(badness):
            if (wrong := int((values > 0).sum())) and (most := float(values.max())) > worst:
                worst, place = most, number * CHUNK + int(values.argmax())
            count += wrong
        if not count:
            return None
        got, want = (
            f"{n:.9g}" if not isinstance(n, int) else n
            for n in (self.v[place].item(), self.b[place].item())
        )
        if self.positions is not None:
            place = int(self.positions[place])
        else:  # Two float4 values share an element.
            place //= len(self.b) // math.prod(self.shape)
        index = [place // math.prod(self.shape[d + 1 :]) % n for d, n in enumerate(self.shape)]
        told = f"{count:,} of {len(self.b):,} elements differ; the worst, at {index}, is {got}"
        return f"{told} for {against}'s {want}"


@dataclass
class Spread:
    """The largest and the RMS of many sizes."""

    largest: float = 0
    norm: float = 0
    count: int = 0

    def add(self, sizes: torch.Tensor) -> None:
        if largest := float(sizes.max().nan_to_num(math.inf, math.inf)):
            part = largest * float((sizes / largest).norm()) if largest < math.inf else largest
            self.largest, self.norm = max(self.largest, largest), math.hypot(self.norm, part)
        self.count += len(sizes)

    @property
    def rms(self) -> float:
        return self.norm / math.sqrt(self.count or 1)

    def is_within(self, other: "Spread", slack: float, least: float) -> bool:
        largest, typical = (max(least, slack * size) for size in (other.largest, other.rms))
        return math.isfinite(largest) and self.largest <= largest and self.rms <= typical


def distance(one: torch.Tensor, other: torch.Tensor | None = None) -> float:
    """The RMS of their difference, or of the one."""
    found = Spread()
    for b, v in Elements(one, one if other is None else other).chunks():
        found.add(b.abs() if other is None else (b - v).abs())
    return found.rms

"""Going through the elements of large tensors in little memory."""

import functools
import math
from collections.abc import Iterator

import torch

from ..values.kinds import kind_of, positions_of

# Its temporaries stay in the cache, and torch keeps it to one thread: on a busy machine, several
# would wait for each other at every operator.
CHUNK = 2**15 - 8


class Elements:
    """Those of two saved tensors of one shape; of two sparse ones, those that either holds."""

    def __init__(self, expected: torch.Tensor, actual: torch.Tensor) -> None:
        self.positions: torch.Tensor | None = None
        if expected.is_sparse and actual.is_sparse:
            self.positions = torch.cat([positions_of(expected), positions_of(actual)]).unique()
        self.shape = expected.shape
        self.b, self.v = self.flat(expected), self.flat(actual)
        self.step = len(self.b) // CHUNK * 2 + 1  # Of a sample. Odd, so as to meet every column.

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

    @functools.cached_property
    def apart(self) -> torch.Tensor:
        """A sample of the places where the two differ: a mask of -1e9 must not set the scale."""
        found, stride = [], self.step // 2 + 1
        for start in range(0, len(self.b), CHUNK):
            b, v = (side[start : start + CHUNK] for side in (self.b, self.v))
            found.append(start + (b != v).nonzero()[::stride, 0])
        places = torch.cat(found)
        sizes = self.widened([self.b[places]], True)[0].abs()
        places, sizes = places[sizes.isfinite()], sizes[sizes.isfinite()]
        # A mask's value can itself differ by rounding. It shows as the most common one.
        if len(sizes[sizes > 0].unique()) > 1:
            return places[sizes != sizes[sizes > 0].mode().values]
        return places

    def where_apart(self, *others: torch.Tensor) -> list[torch.Tensor]:
        return self.widened([t[self.apart] for t in (self.b, self.v, *others)], True)

    def smallest(self) -> float:
        """Of the baseline's sizes, as a stand-in for a typical one."""
        size = self.sample()[0].abs()
        return min(float(size[size > 0].min()), 1) if size.any() else 0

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


def typical_of(sizes: torch.Tensor) -> float:
    return float(sizes[sizes > 0].median().nan_to_num(0)) if len(sizes) else 0


def distance(one: torch.Tensor, other: torch.Tensor | None = None) -> float:
    """The RMS of their difference, or of the one."""
    pair = Elements(one, one if other is None else other)
    norms = [float((b if other is None else b - v).norm()) for b, v in pair.chunks()]
    found = math.hypot(*norms) / math.sqrt(len(pair.b) or 1)
    return math.inf if math.isnan(found) else found

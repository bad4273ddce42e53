"""One rank's share of the work: its rows of the inputs, and the way from its output to the whole."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import distributed

from ..core.devices import saved_random_state
from ..core.draw import Draw
from ..core.errors import FAILURES, Refusal, Skip
from ..core.prepared import Prepared, differentiable
from ..core.scope import Scope
from ..core.side import Share
from ..extras.axes import Axis, Dims, window_along
from ..values.copying import Copier
from ..values.kinds import is_plain, whole_of
from ..values.trees import Tensors, tensors_in
from .collectives import COLLECTIVE_LISTENERS

Window = tuple[slice, ...]
Scaled = dict[str, dict[int, int]]  # By axis: its dimensions, with the elements for each place.


def stretch_of(size: int, parts: int, place: int) -> tuple[int, int]:
    """The first ones get one more."""
    start, stop = (k * (size // parts) + min(k, size % parts) for k in (place, place + 1))
    return start, stop


def with_tensors(value: object, made: Tensors) -> Any:
    """In place of those at these paths."""
    own = tensors_in(value)
    if all(made[path] is tensor for path, tensor in own.items()):
        return value
    return copy.deepcopy(value, {id(tensor): made[path] for path, tensor in own.items()})


@dataclass
class RankShare(Share):
    shape: dict[str, int]  # Of the mesh.
    split: dict[str, str]  # An axis, by the mesh's dimension.
    output_ranks: Sequence[int]
    exchange: Callable[[object], list[Any]]
    local: int
    device: str
    is_part = True
    is_as_one: bool = False
    title: str | None = None  # Of the case.
    axes: dict[str, Axis] = field(default_factory=dict)  # By the mesh's dimension,
    sizes: dict[str, int] = field(default_factory=dict)  # and their sizes in the last draw.
    scaled: dict[str, Scaled] | None = None  # By the output's paths.
    windows: dict[str, Window] = field(default_factory=dict)  # Of the last output, by path.

    def __post_init__(self) -> None:
        self.rank, self.count = distributed.get_rank(), math.prod(self.shape.values())
        self.has_output = self.rank in self.output_ranks
        self.parts = math.prod(self.shape[name] for name in self.split)

    @functools.cached_property
    def mesh(self) -> object:
        make = import_module("torch.distributed.device_mesh").init_device_mesh
        return make(self.device, tuple(self.shape.values()), mesh_dim_names=tuple(self.shape))

    def names(self) -> Scope:
        if self.device == "cuda":
            if self.local >= torch.cuda.device_count():
                raise Skip(f"{self.count} ranks need a GPU each")
            torch.cuda.set_device(self.local)
        return {"rank": self.rank, "ranks": self.count, "mesh": self.mesh}

    def among(self, value: object) -> list[Any]:
        return self.exchange(value)

    @contextlib.contextmanager
    def as_one(self) -> Iterator[None]:
        self.is_as_one = True
        try:
            yield
        finally:
            self.is_as_one = False

    def timed(self, measure: Callable[[], float]) -> float:
        self.among(None)
        listeners, COLLECTIVE_LISTENERS[:] = COLLECTIVE_LISTENERS[:], []
        try:
            distributed.barrier()
            seconds = measure()
        finally:
            COLLECTIVE_LISTENERS[:] = listeners
        return float(max(self.among(seconds)))

    def place_of(self, rank: int) -> dict[str, int]:
        found = {}
        for name, size in reversed(self.shape.items()):
            rank, found[name] = divmod(rank, size)
        return found

    def kinship(self, rank: int) -> tuple[bool, bool]:
        """The higher, the more that rank's rows belong with this one's."""
        ours, theirs = self.place_of(self.rank), self.place_of(rank)
        is_peer = all(ours[name] == theirs[name] for name in self.shape.keys() - self.split.keys())
        return (False, False) if self.is_as_one else (is_peer, rank == self.rank)

    def sources(self) -> list[int]:
        """For each share of the rows, the rank whose output stands for it here."""
        found = {}
        for rank in sorted(self.output_ranks, key=lambda rank: (self.kinship(rank), -rank)):
            found[tuple(self.place_of(rank)[name] for name in self.split)] = rank
        if len(found) < self.parts:
            raise Refusal("output_ranks must have a rank for each share of the split")
        return sorted(found.values(), key=lambda rank: (self.kinship(rank), -rank))

    def turn_to(self, draw: Draw) -> None:
        """The axes are found once for each case. Its trials add to its title."""
        if (title := draw.title.partition(";")[0]) != self.title:
            self.axes = {name: Axis(axis, draw) for name, axis in self.split.items()}
            self.title, self.scaled = title, None
        for name, axis in self.axes.items():
            self.sizes[name] = size = axis.size_in(draw)
            if size < self.shape[name]:
                raise Skip(f"{axis.name}={size} cannot be dealt to {self.shape[name]} ranks")

    def stretches(self, rank: int) -> dict[str, tuple[int, int, int]]:
        """By the mesh's dimension: that rank's start and stop, and the whole size."""
        place = self.place_of(rank)
        return {k: (*stretch_of(n, self.shape[k], place[k]), n) for k, n in self.sizes.items()}

    def cut(self, name: str, draw: Draw) -> Draw:
        def window(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            return window_along(tensor, dims, start, stop).clone()

        start, stop, _ = self.stretches(self.rank)[name]
        return self.axes[name].mapped(draw, window, is_a_case=False)

    def dealt(self, prepared: Prepared) -> Draw:
        self.turn_to(draw := prepared.draw)
        for name, axis in self.axes.items():
            axis.check_cuts(prepared.variant.arguments())
            draw = self.cut(name, draw)
        return draw

    def settle(self, prepared: Prepared) -> None:
        """After a forward, FSDP's outermost module keeps whole weights in place of its shards."""
        for model in prepared.weights.copies():
            for module in model.modules() if isinstance(model, torch.nn.Module) else ():
                if hasattr(module, "reshard") and hasattr(module, "unshard"):
                    module.reshard()  # type: ignore[operator]

    def scaled_in_baseline(self, prepared: Prepared) -> dict[str, Scaled]:
        """Which dimensions of its output follow each axis."""

        def shapes_on(draw: Draw) -> dict[str, torch.Size]:
            assert prepared.baseline and not prepared.baseline().share.is_part
            (baseline := prepared.baseline()).start(draw)
            with baseline.entered():
                return {k: t.shape for k, t in tensors_in(Prepared.forward(baseline)).items()}

        whole, found = shapes_on(prepared.draw), dict[str, Scaled]()
        for name, (start, stop, size) in self.stretches(self.rank).items():
            for path, shape in shapes_on(self.cut(name, prepared.draw)).items():
                found.setdefault(path, {})[name] = {
                    dim: n // size
                    for dim, n in enumerate(whole[path])
                    if n != shape[dim] and n * (stop - start) == shape[dim] * size
                }
        return found

    def scaled_in(self, prepared: Prepared, own: Tensors) -> dict[str, Scaled]:
        """With no baseline in one process, the first dimension that has as many as were dealt."""
        if self.scaled is None:
            restore = saved_random_state()
            with contextlib.suppress(*FAILURES):
                self.scaled = self.scaled_in_baseline(prepared)
            restore()
            prepared.announce()
        if self.scaled is not None:
            return self.scaled
        found: dict[str, Scaled] = {path: {} for path in own}
        for path, tensor in own.items():
            sizes = list(tensor.shape)
            for name, (start, stop, _) in self.stretches(self.rank).items():
                if stop - start in sizes:
                    found[path][name] = {sizes.index(stop - start): 1}
                    sizes[sizes.index(stop - start)] = -1
        return found

    def window_of(
        self, rank: int, shape: Sequence[int], scaled: Scaled
    ) -> tuple[Window, list[int]]:
        """Where that rank's tensor lies in the whole, and the shape of that."""
        window, whole = [slice(None)] * len(shape), list(shape)
        for name, (start, stop, size) in self.stretches(rank).items():
            for dim, each in scaled.get(name, {}).items():
                each = shape[dim] // (stop - start) if each > 1 and dim < len(shape) else 1
                if dim < len(shape) and shape[dim] == (stop - start) * each:
                    window[dim], whole[dim] = slice(start * each, stop * each), size * each
        return tuple(window), whole

    def joined(self, prepared: Prepared, pieces: dict[int, torch.Tensor], path: str) -> Any:
        """The last piece is the nearest to this rank."""
        *_, (nearest, last) = pieces.items()
        scaled = self.scaled_in(prepared, {path: last}).get(path, {}) if self.split else {}
        window, shape = self.window_of(nearest, last.shape, scaled)
        self.windows[path] = window
        if list(last.shape) == shape:
            return last
        if last.requires_grad:  # As for a mean of the ranks' losses.
            (pieces := dict(pieces))[nearest] = last = last.view_as(last)
            last.register_hook(lambda gradient: gradient * self.parts)
        whole = last.new_zeros(shape)
        for rank, piece in pieces.items():
            window, theirs = self.window_of(rank, piece.shape, scaled)
            if theirs != shape:
                told = (
                    f"{list(piece.shape)} on rank {rank}, and {list(last.shape)} on rank {nearest}"
                )
                raise Refusal(f"the output{path} has the shape {told}")
            whole[window] = piece.to(whole.device)
        return whole

    def idle_loss(self, output: object) -> torch.Tensor:
        """Zero, and a way back through all that this rank has passed on."""
        ends = (end.flatten()[:0].sum().float() for end in differentiable(output).values())
        return functools.reduce(torch.add, ends, torch.zeros(()))

    def whole(self, prepared: Prepared, output: object) -> Any:
        if not prepared.with_backward:
            self.settle(prepared)
        own = {k: whole_of(t) for k, t in tensors_in(output).items()}
        # A DTensor is whole already, whatever its size.
        is_whole = {k for k, t in tensors_in(output).items() if hasattr(t, "full_tensor")}
        output, self.windows = with_tensors(output, own), {}
        if not (self.split or self.is_as_one or len(self.output_ranks) < self.count):
            return output
        told = self.among(Copier(torch.device("cpu")).tree(output) if self.has_output else None)
        held = {rank: output if rank == self.rank else told[rank] for rank in self.sources()}
        found, each = {}, {rank: tensors_in(value) for rank, value in held.items()}
        *_, nearest = held
        for path, last in each[nearest].items():
            if without := [rank for rank, tensors in each.items() if path not in tensors]:
                raise Refusal(f"rank {without[0]} gives no output{path}; see `output_ranks`")
            pieces = {rank: tensors[path] for rank, tensors in each.items()}
            pieces = {k: t if k == self.rank else t.detach() for k, t in pieces.items()}
            is_dealt = is_plain(last) and path not in is_whole
            found[path] = self.joined(prepared, pieces, path) if is_dealt else pieces[nearest]
            if not self.has_output and last.requires_grad:
                found[path] = found[path] + self.idle_loss(output).to(last)
        return with_tensors(held[nearest], found)

    def whole_loss(self, prepared: Prepared, loss: torch.Tensor) -> torch.Tensor:
        if not prepared.with_backward:
            self.settle(prepared)
        loss = whole_of(loss)
        told = self.among(loss.detach().cpu())
        mean = torch.stack([told[rank].double() for rank in sorted(self.sources())]).mean(0)
        mean = mean.to(loss.device, told[self.output_ranks[0]].dtype)
        return mean + (loss - loss.detach()).to(mean) if loss.requires_grad else mean

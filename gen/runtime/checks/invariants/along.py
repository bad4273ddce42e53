"""What the properties along an axis share: its place in the output, and draws to arrange."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ...core.draw import Draw
from ...core.errors import FAILURES, Limit, Refusal, Skip
from ...core.lineup import Lineup
from ...core.scope import Scope
from ...core.seeds import TRIAL_STRIDE
from ...extras.axes import Axis, Dims, dims_sized, sizes_near, tensors_of_draw
from ...values.kinds import identical
from ...values.trees import Leaves
from .instances import Form, Forms, Instance, OutputAxes, Stretch

# Past the usual block sizes: by one, or by enough for a leak within the last block.
AXIS_EDGES = (3, 17, 35, 65, 131, 262)
# An instance's tensors may be this many times the case's, or hold this many elements.
MOST_AXIS_GROWTH, SMALL_ON_AXIS = 4, 2**20
SCALES = {"other": 1, "harsh": 30, "harsher": 1000, "zeros": 0}
MOST_PLACES = 32  # Of cuts or items, at the spec's own size.


def places_in(size: int, most: int) -> list[int]:
    """From 1 to size - 1: all, or the ends, the edges of blocks, and others evenly."""
    edges = [
        n + step for n in (2**k for k in range(size.bit_length(), 2, -1)) for step in (0, 1, -1)
    ]
    wishes = [
        size - 1,
        1,
        size // 2,
        *edges[: most // 2],
        *range(1, size, max(1, 2 * size // most)),
        *range(1, size),
    ]
    return list(dict.fromkeys(place for place in wishes if 0 < place < size))[:most]


def tiled(tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Repeated or cut to that shape."""
    for dim, size in enumerate(shape):
        tensor = tensor.index_select(dim, torch.arange(size) % tensor.shape[dim])
    return tensor


@dataclass
class Along:
    """A subclass gives the instances, their forms, and the words for one that fails."""

    lineup: Lineup
    name: str  # The variant's.
    axis: Axis
    options: Scope
    against = "the changed call"  # How messages name the arranged form.
    needs_axis = True  # Whether an output must have it, to be compared.

    def at_size(self, size: int, is_own: bool) -> Iterator[Instance]:
        raise NotImplementedError

    def forms(self, instance: Instance) -> Forms:
        raise NotImplementedError

    def forms_in_mode(self, instance: Instance) -> Forms:
        found = self.forms(instance)
        for form in filter(None, (found.arranged, found.plain, found.alone)):
            form.with_backward = "grad" in instance
        return found

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        """Of the same size, or smaller."""
        raise NotImplementedError

    def words(self, instance: Instance, position: int) -> str:
        """`position` is that of the worst element, within its stretch."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return self.axis.size_in(self.axis.first)

    def output_on(self, draw: Draw) -> Leaves:
        return Form(calls=[draw]).outputs(self.lineup.prepared(self.name), draw)[0][0]

    @functools.cached_property
    def own_output(self) -> Leaves:
        return self.output_on(self.axis.first)

    def output_dims(self) -> dict[str, Dims | None]:
        own, seen = self.own_output, list[dict[str, Dims | None]]()
        for size in sizes_near(self.size):
            with contextlib.suppress(*FAILURES):
                is_cut = size < self.size
                draw = (
                    self.axis.cut(self.axis.first, 0, size) if is_cut else self.axis.drawn_at(size)
                )
                other = self.output_on(self.axis.followed(draw))
                seen.append({k: dims_sized(tensor, other[k], size) for k, tensor in own.items()})
            # What is pooled by two may be as long at one size less.
            if len(seen) > 1 or (seen and all(seen[0].values())):
                break
        if seen:
            return {k: dims if dims == seen[-1][k] else None for k, dims in seen[0].items()}
        # It runs at one size alone, which must then tell.
        found = {k: [d for d, n in enumerate(t.shape) if n == self.size] for k, t in own.items()}
        return {path: tuple(dims) if len(dims) < 2 else None for path, dims in found.items()}

    @functools.cached_property
    def axes(self) -> OutputAxes:
        found, name = self.output_dims(), self.axis.name
        for path, dims in found.items():
            if dims is None:
                shape, hint = (
                    tuple(self.own_output[path].shape),
                    "give it back, or leave that out, with `output`",
                )
                raise Refusal(f"the axis {name} is ambiguous in {path}, of shape {shape}; {hint}")
        if not (
            kept := {k: dims or () for k, dims in found.items() if dims or not self.needs_axis}
        ):
            raise Refusal(
                f"the output has no axis {name}; have `call` give a value for each place on it"
            )
        return OutputAxes(kept)

    def instances(self) -> tuple[list[Instance], Iterator[Instance]]:
        """Those at the spec's own size, and the search beyond them."""
        if self.size < 2:
            raise Limit(f"{self.axis.name} has the size {self.size}, at which it cannot be broken")
        tensors = [*tensors_of_draw(self.axis.first).items(), *self.own_output.items()]
        dims = self.axis.dims | self.axes.dims

        def is_small(size: int) -> bool:
            counts = [(t.numel(), (size / self.size) ** len(dims.get(k, ()))) for k, t in tensors]
            most = max(MOST_AXIS_GROWTH * sum(count for count, _ in counts), SMALL_ON_AXIS)
            return math.fsum(count * growth for count, growth in counts) <= most

        sizes = dict.fromkeys([2, self.size + 1, *AXIS_EDGES])
        others = (size for size in sizes if size != self.size and is_small(size))
        prepared = self.lineup.prepared(self.name)
        is_fixed = prepared.settings.grad or prepared.trains or self.options.get("call")

        def in_both_modes(size: int, is_own: bool) -> list[Instance]:
            """torch's own layers take another path where gradients are on, as in training."""
            found = list(self.at_size(size, is_own))
            again = found[: 1 + is_own] if prepared.backend.name == "eager" and not is_fixed else []
            return found + [one | {"grad": 1} for one in again]

        return in_both_modes(self.size, True), (k for n in others for k in in_both_modes(n, False))

    def drawn(self, size: int, number: int) -> Draw:
        """With data, its items in turn."""
        draw = None
        if size <= self.size and self.axis.first.item_names:
            draw = self.lineup.case.draw(number)
            draw = self.axis.cut(draw, 0, size) if self.axis.size_in(draw) >= size else None
        elif size == self.size:
            draw = self.lineup.case.draw(number)
        draw = draw or self.axis.drawn_at(size, TRIAL_STRIDE * number)
        if self.axis.size_in(draw) != size:
            raise Skip(f"the data is shorter than {self.axis.name}={size}")
        return draw

    def others_for(self, draw: Draw, instance: Instance) -> Draw:
        """Other values in its shapes. Only what is drawn anew is made harsh."""
        own, theirs = tensors_of_draw(draw), {}
        with contextlib.suppress(*FAILURES):
            theirs = tensors_of_draw(self.drawn(instance["size"], instance["draw"] + 1))
        if all(identical(own[k], theirs.get(k, own[k])) for k in self.axis.dims):
            theirs = tensors_of_draw(draw.unseen(TRIAL_STRIDE)[0])

        def other(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            found = tiled(theirs[path].detach(), tensor.shape)
            is_free = found.is_floating_point() and not identical(found, tensor)
            return found * SCALES.get(instance["how"], 1) if is_free else found

        return self.axis.mapped(draw, other)

    def mixed(self, draw: Draw, others: Draw, changed: torch.Tensor) -> Draw:
        """With the others' values at the changed places."""
        theirs = tensors_of_draw(others)

        def mix(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            made = tensor.clone()
            for dim in dims:
                made.index_copy_(dim, places, theirs[path].detach().index_select(dim, places))
            is_varied.append(not identical(made, tensor))
            return made

        places, is_varied = changed.nonzero()[:, 0], list[bool]()
        found = self.axis.mapped(draw, mix)
        if not any(is_varied):
            raise Skip("the inputs have no other values to put there")
        return found

    def form(self, calls: list[Draw], *stretches: Stretch) -> Form:
        return Form(
            calls=list(map(self.axis.followed, calls)), stretches=list(stretches), axes=self.axes
        )

    def kept_among_others(
        self, instance: Instance, start: int, stop: int, changed: torch.Tensor
    ) -> Forms:
        """What is kept must give the same beside other values, or beside none."""
        draw, kept = self.drawn(instance["size"], instance["draw"]), Stretch(0, start, stop)
        plain, alone = self.form([draw], kept), None
        with contextlib.suppress(*FAILURES if instance["how"] != "none" else ()):
            alone = self.form([self.axis.cut(draw, start, stop)], Stretch(0, 0, stop - start))
        if instance["how"] == "none":
            assert alone
            return Forms(plain, alone)
        others = self.others_for(draw, instance)
        arranged = self.form([self.mixed(draw, others, changed)], kept)
        is_harsh = instance["how"] != "other"
        return Forms(
            arranged, plain, alone or plain, self.axis.followed(others) if is_harsh else None
        )


def smaller_sizes(size: int, least: int = 2) -> list[int]:
    wishes = [least, least + 1, least + 2, size // 2, 3 * size // 4, size - 1]
    return [one for one in dict.fromkeys(wishes) if least <= one < size]

"""For `explain`: the first module at which a rank departs from its share of the baseline."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import torch
from torch.utils._pytree import tree_map_only

from ..checks.equivalence.precision import settings_rounding
from ..checks.explain.places import Place
from ..core.draw import Draw
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.sites import intercepted, modules_of
from ..values.kinds import whole_of
from ..values.signatures import tensors_among
from ..values.trees import unwrapped
from .holdings import baseline_weights, holdings_of
from .ledger import named_ranks
from .share import RankShare

MOST_OFFSETS = 256  # At which a shard is sought in the baseline's tensor.


class Crossing(NamedTuple):
    """A tensor at a module's border, or its gradient."""

    module: str
    is_backward: bool
    leaves: bool  # In the direction in which it flows.
    number: int
    value: torch.Tensor


@dataclass
class Borders:
    crossings: list[Crossing] = field(default_factory=list)

    def cross(self, path: str, is_output: bool, values: Any) -> Any:
        numbers = itertools.count()

        def note(tensor: torch.Tensor) -> torch.Tensor:
            def note_gradient(gradient: torch.Tensor) -> None:
                found = Crossing(path, True, not is_output, index, gradient.detach().clone())
                self.crossings.append(found)

            if not tensor.is_floating_point() or isinstance(tensor, torch.nn.Parameter):
                return tensor
            index = next(numbers)
            self.crossings.append(Crossing(path, False, is_output, index, tensor.detach().clone()))
            if tensor.requires_grad and torch.is_grad_enabled():
                # The view gets only the gradient that comes through this module.
                tensor = tensor if is_output else tensor.view_as(tensor)
                tensor.register_hook(note_gradient)
            return tensor

        return tree_map_only(torch.Tensor, note, values) if tensors_among(values) else values

    def around_module(self, path: str, call: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = self.cross(path, False, (args, kwargs))
        self.cross(path, True, output := call(*args, **kwargs))
        return output

    @classmethod
    def of(cls, prepared: Prepared, draw: Draw, backward: bool) -> list[Crossing]:
        prepared.start(draw, backward, compared=True)
        with prepared.entered(), contextlib.ExitStack() as stack:
            stack.enter_context(intercepted(modules_of(prepared), (found := cls()).around_module))
            if prepared.backend.name != "eager":
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            output = prepared.forward()
            if backward:
                prepared.backward(output)
        return [one._replace(value=whole_of(one.value).double().cpu()) for one in found.crossings]


def shards_like(own: torch.Tensor, whole: torch.Tensor) -> Iterator[torch.Tensor]:
    if own.dim() != whole.dim():
        yield from [whole.reshape(own.shape)] if own.numel() == whole.numel() else []
        return
    starts = (range(n - size + 1) for size, n in zip(own.shape, whole.shape, strict=True))
    # Shards start at multiples of their size, or nearly so if they are uneven.
    likely = (
        sorted(one, key=lambda start: min(start % size, one[-1] - start))[:16]  # noqa: B023
        for one, size in zip(starts, (max(1, n) for n in own.shape), strict=True)
    )
    for corner in itertools.islice(itertools.product(*likely), MOST_OFFSETS):
        yield whole[tuple(slice(k, k + n) for k, n in zip(corner, own.shape, strict=True))]


def error_as_shard(own: torch.Tensor, wholes: list[torch.Tensor], scales: set[int]) -> float | None:
    errors = (
        float((own / scale - shard).norm() / (shard.norm() + 1e-300))
        for whole in wholes
        for shard in shards_like(own, whole)
        for scale in scales
    )
    return min((error if error == error else 1e9 for error in errors), default=None)


def counterparts(lineup: Lineup, name: str) -> dict[str, str]:
    """The baseline's module for each of a rank's: by the weights that it holds, else by name."""
    prepared, known = lineup.prepared(name), modules_of(lineup.prepared(lineup.baseline))
    holdings, own = holdings_of(prepared, baseline_weights(lineup, name)), prepared.weights.state()
    sources = {id(own[k]): [one.source for one in held] for k, held in holdings.items()}
    found: dict[str, str] = {}
    for path, module in modules_of(prepared).items():
        held = [k for weight in module.parameters() for k in sources.get(id(weight), ())]
        holder = ".".join(os.path.commonprefix([k.split(".")[:-1] for k in held]))
        bare = unwrapped(f"{path}.").rstrip(".")
        if bare in known and f"{holder}.".startswith(f"{bare}.".lstrip(".") if held else ""):
            is_whole = bool(bare) or len(set(held)) >= len(list(known[""].parameters()))
            found |= {path: bare} if is_whole else {}
        elif held and len(set(held)) == len(list(known.get(holder, module).parameters())):
            found[path] = holder
    return found


class Departure(NamedTuple):
    step: int  # Among the baseline's crossings.
    place: Place
    is_partial: bool


@dataclass
class Follower:
    share: RankShare
    theirs: list[Crossing]
    tolerance: float

    def is_partial_sum(self, one: Crossing, everyone: list[Any], wholes: Any, scales: Any) -> bool:
        own = self.share.place_of(self.share.rank)
        for name in self.share.shape.keys() - self.share.split.keys():
            places = (
                self.share.place_of(rank) | {name: own[name]} for rank in range(len(everyone))
            )
            parts = [part for part, place in zip(everyone, places, strict=True) if place == own]
            if all(part is not None and part.shape == one.value.shape for part in parts):
                error = error_as_shard(torch.stack(parts).sum(0), wholes, scales)
                if error is not None and error <= self.tolerance:
                    return True
        return False

    def first_departure(self, ours: list[Crossing], classes: dict[str, str]) -> Departure | None:
        """A partial sum is right until a value is wrong, or the call ends with it."""
        counts, keyed = dict[object, int](), {}
        for one in ours:
            counts[one[:4]] = counts.get(one[:4], 0) + 1
            keyed[(*one[:4], counts[one[:4]])] = one
        told = self.share.among({key: one.value for key, one in keyed.items()})
        pending: Departure | None = None
        last: Crossing | None = None
        for key, one in keyed.items():
            steps = [n for n, other in enumerate(self.theirs) if other[:4] == one[:4]]
            wholes = [self.theirs[step].value for step in steps]
            scales = {self.share.parts if one.is_backward else 1}
            if pending and pending.place["backward"] != one.is_backward:
                return pending
            if (error := error_as_shard(one.value, wholes, scales)) is None:
                continue
            if error <= self.tolerance:
                is_beside = pending and not f"{pending.place['where']}.".startswith(one.module)
                pending, last = pending if is_beside and not one.leaves else None, one
                continue
            what = ("gradient" if one.is_backward else "output") if one.leaves else "input"
            words, where = f"its {what} is no share of the baseline's", one.module
            if not one.leaves and last:
                where = ".".join(os.path.commonprefix([k.split(".") for k in (where, last.module)]))
                what = "gradient" if one.is_backward else "value"
                words = f"the {what} is right at {last.module or 'the model'}, and wrong as it enters {one.module or 'the model'}"
            is_partial = self.is_partial_sum(one, [k.get(key) for k in told], wholes, scales)
            if is_partial:
                words, where = f"its {what} is a partial sum, which nothing reduces", one.module
            place = Place(
                where=where, kind=classes.get(where, ""), line="", operator="", told=words
            )
            found = Departure(
                steps[0], place | Place(backward=one.is_backward, error=error), is_partial
            )
            if not is_partial:
                return pending or found
            pending = pending or found
        return pending


def departure_on(lineup: Lineup, name: str, draw: Draw, backward: bool) -> Place | None:
    prepared, baseline = lineup.prepared(name), lineup.prepared(lineup.baseline)
    share, names = cast(RankShare, prepared.share), counterparts(lineup, name)
    theirs, ours = (Borders.of(side, draw, backward) for side in (baseline, prepared))
    ours = [one._replace(module=names[one.module]) for one in ours if one.module in names]
    rounding = max(settings_rounding(lineup, side) for side in (baseline, prepared))
    classes = {path: type(module).__name__ for path, module in modules_of(baseline).items()}
    own = Follower(share, theirs, rounding**0.5).first_departure(ours, classes)
    found = {rank: one for rank, one in enumerate(share.among(own)) if one}
    if not found:
        return None
    first = min(found.values(), key=lambda one: one.step)
    ranks = named_ranks([rank for rank, one in found.items() if one.step == first.step])
    return cast(Place, first.place | Place(told=f"on {ranks}, {first.place['told']}"))


def place_of_weight(lineup: Lineup, part: str, path: str) -> Place | None:
    """Where every value that flows is right, the fault is in what is done to one weight."""
    baseline, weight = lineup.prepared(lineup.baseline), path.rpartition(" ")[2]
    if weight not in baseline.weights.state():
        return None
    where, what = weight.rpartition(".")[0], "gradient" if part == "gradients" else "update"
    kind = type(modules_of(baseline).get(where, "")).__name__.replace("str", "")
    told = f"all that flows between the modules is right, and the {what} of {weight} is not"
    return Place(where=where, kind=kind, line="", operator="", told=told)

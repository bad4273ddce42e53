"""For `explain`: the first module at which a rank departs from its share of the baseline."""

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import torch
from torch.utils._pytree import tree_map_only

from ..checks.equivalence.precision import settings_rounding
from ..checks.explain.places import THE_MODEL, Place
from ..core.account import first_few
from ..core.draw import Draw
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..core.sites import common_module, intercepted, modules_of
from ..values.kinds import whole_of
from ..values.signatures import tensors_among
from .holdings import counterparts, is_inside
from .ledger import named_ranks
from .shards import error_as_shard, is_offset, is_shuffled, shards_like
from .share import RankShare

UNREDUCED = "is a partial sum, which nothing reduces"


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


class Departure(NamedTuple):
    step: int  # Among the baseline's crossings.
    place: Place


@dataclass
class Follower:
    """Goes along one rank's crossings, beside the baseline's."""

    share: RankShare
    theirs: list[Crossing]
    tolerance: float
    scale: float = 1  # Of its gradients: they are those of its own loss, or a micro-batch's.
    last_right: str | None = None  # A module.

    def learn_scale(self, own: torch.Tensor, shards: list[torch.Tensor]) -> None:
        for shard in shards:
            scale = float(own.norm() / shard.norm())
            if error_as_shard(own / scale, [shard]) <= self.tolerance:
                self.scale = scale

    def sums_of(self, parts: list[Any]) -> list[torch.Tensor]:
        """Along each dimension of the mesh that deals no inputs."""
        share, found = self.share, []
        for name in share.shape.keys() - share.split.keys():
            line = [share.place_of(rank) | {name: 0} for rank in range(share.count)]
            terms = [t for t, place in zip(parts, line, strict=True) if place == line[share.rank]]
            if all(term is not None and term.shape == parts[share.rank].shape for term in terms):
                found.append(torch.stack(terms).sum(0))
        return found

    def flaw_of(
        self, own: torch.Tensor, sums: list[torch.Tensor], shards: list[torch.Tensor]
    ) -> str:
        slack, counts = self.tolerance, {self.share.count, *self.share.shape.values()}
        if any(error_as_shard(total, shards) <= slack for total in sums):
            return UNREDUCED
        if is_offset(own, shards, slack):
            return "is off by one vector in every row, as by a bias that each rank adds"
        if any(is_offset(total, shards, slack) for total in sums):
            return "is a partial sum with a bias, and nothing has reduced it"
        if any(is_shuffled(own, shards, count, slack) for count in counts):
            return "has the baseline's shards in the wrong places"
        return "is no share of the baseline's"

    def blame(self, one: Crossing, flaw: str) -> tuple[str, str]:
        """A value that goes wrong between two modules does so in the one around them."""
        what = "gradient" if one.is_backward else "output" if one.leaves else "input"
        if one.leaves or flaw == UNREDUCED or self.last_right is None:
            return one.module, f"its {what} {flaw}"
        before, here = (path or "the model" for path in (self.last_right, one.module))
        told = f"all is right at {before}, and the {what} that enters {here} {flaw}"
        return common_module([self.last_right, one.module]), told

    def first_departure(self, ours: list[Crossing]) -> Departure | None:
        """A partial sum is right until a value is wrong, or the pass ends with it."""
        keys = [one[:4] for one in ours]
        keyed = {(key, keys[:k].count(key)): ours[k] for k, key in enumerate(keys)}
        everyone = self.share.among({key: one.value for key, one in keyed.items()})
        pending: Departure | None = None
        backward_start = None
        for key, one in keyed.items():
            if pending and pending.place["backward"] != one.is_backward:
                break
            steps = [k for k, other in enumerate(self.theirs) if other[:4] == one[:4]]
            if not (shards := list(shards_like(one.value, [self.theirs[k].value for k in steps]))):
                continue
            if one.is_backward and (backward_start := backward_start or key[0]) == key[0]:
                self.learn_scale(one.value, shards)
            scale = self.scale if one.is_backward else 1
            if (error := error_as_shard(one.value / scale, shards)) <= self.tolerance:
                # What enters another branch does not show that the sum was reduced.
                if pending and (one.leaves or is_inside(pending.place["where"], one.module)):
                    pending = None
                self.last_right = one.module
                continue
            sums = [total / scale for total in self.sums_of([own.get(key) for own in everyone])]
            where, told = self.blame(one, flaw := self.flaw_of(one.value / scale, sums, shards))
            place = Place(where=where, told=told, backward=one.is_backward, error=error)
            pending = pending or Departure(steps[0], place)
            if flaw != UNREDUCED:
                break
        return pending


def place_in(baseline: Prepared, where: str, told: str) -> Place:
    module = modules_of(baseline).get(where)
    kind = "" if module is None else type(module).__name__
    return Place(where=where, kind=kind, line="", operator="", told=told)


def departure_on(lineup: Lineup, name: str, draw: Draw, backward: bool) -> Place | None:
    prepared, baseline = lineup.prepared(name), lineup.prepared(lineup.baseline)
    share, names = cast(RankShare, prepared.share), counterparts(lineup, name)
    theirs, ours = (Borders.of(side, draw, backward) for side in (baseline, prepared))
    ours = [one._replace(module=names[one.module]) for one in ours if one.module in names]
    rounding = max(settings_rounding(lineup, side) for side in (baseline, prepared))
    own = Follower(share, theirs, rounding**0.5, share.parts).first_departure(ours)
    found = {rank: one for rank, one in enumerate(share.among(own)) if one}
    if not found:
        return None
    first: Departure = min(found.values(), key=lambda one: one.step)
    ranks = named_ranks([rank for rank, one in found.items() if one.step == first.step])
    return first.place | place_in(
        baseline, first.place["where"], f"on {ranks}, {first.place['told']}"
    )


def place_of_weights(lineup: Lineup, part: str, paths: list[str]) -> Place | None:
    """Where every value that flows is right, the fault is in the module around the wrong weights."""
    baseline = lineup.prepared(lineup.baseline)
    named = {path.rpartition(" ")[2] for path in paths}
    if not (weights := [name for name in baseline.weights.state() if name in named]):
        return None
    where = common_module(name.rpartition(".")[0] for name in weights)
    what = "gradient" if part == "gradients" else "change"
    told = f"no value between modules departs, yet the {what} is wrong for {first_few(weights)}"
    return place_in(baseline, where, told) | (Place() if where else Place(kind=THE_MODEL))

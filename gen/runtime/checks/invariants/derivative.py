"""`derivative`: the backward, against finite differences of the variant's own forward."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from ...core.case import Case
from ...core.draw import Draw
from ...core.errors import FAILURES, Limit
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.results import Coverage, Result, Status
from ...core.sites import modules_of
from ...judge.evidence import GROSS_POWER, ROUNDING
from ...judge.yardstick import MOST_ERROR
from ...script.report import counted
from ...values.copying import Copier
from ...values.kinds import is_plain
from ...values.trees import Tensors, tensors_in
from ..equivalence.comparison import Comparison
from ..equivalence.observation import Observation, collect_gradients, weights_and_inputs
from ..equivalence.options import Tolerances
from ..equivalence.precision import settings_rounding
from ..equivalence.reference import Reference, Trial
from ..equivalence.second_looks import constant_names, shaken
from .instances import is_large
from .search import OneVariant

DIRECTIONS = 3
# As shares of each tensor's size. A small step drowns in rounding, and a large one crosses kinks.
STEPS = (1e-7, 1e-9, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
PATTERN = 2**16 + 1  # A direction repeats after so many elements.
MOST_SAMPLED = 2**14  # Of each gradient's elements, where two precisions are compared.
COARSEST = ROUNDING[torch.bfloat16] ** GROSS_POWER


class Slope(NamedTuple):
    value: float
    doubt: float  # How far off it may be.


def slope_of(loss_at: Callable[[float], float], step: float) -> Slope:
    """Rounding and kinks both show in how far two central differences lie apart."""
    ends = {size: (loss_at(size * step), loss_at(-size * step)) for size in (1, 1.7)}
    near, far = ((up - down) / (2 * size * step) for size, (up, down) in ends.items())
    # Smooth work bends alike at both steps. At a kink it does not, and the slope is either side's.
    middle = loss_at(0)
    bends = [(up + down - 2 * middle) / size**2 / step for size, (up, down) in ends.items()]
    doubt = abs(near - far) + abs(bends[0] - bends[1])
    return Slope(near, doubt if near and math.isfinite(doubt) else math.inf)


def direction_for(name: str, tensor: torch.Tensor, number: int) -> torch.Tensor:
    seeded = torch.Generator().manual_seed(zlib.crc32(f"{name} {number}".encode()))
    pattern = torch.randn(min(tensor.numel(), PATTERN), generator=seeded, dtype=torch.float)
    size = float(tensor.detach().flatten()[:PATTERN].abs().nan_to_num(0, 0, 0).median()) or 1
    made = (pattern * size).to(tensor).repeat(-(-tensor.numel() // len(pattern)))
    return made[: tensor.numel()].view(tensor.shape)


def movable_in(prepared: Prepared) -> Tensors:
    named = weights_and_inputs(prepared)
    return {k: t for k, t in named.items() if t.requires_grad and is_plain(t) and t.numel()}


def weighted_output(prepared: Prepared) -> float:
    """What the backward differentiates. An output that is cut off from it counts too."""
    output = prepared.forward()
    if prepared.trains:
        return float(output.detach())  # type: ignore[attr-defined]
    total = 0.0
    for path, end in ({"": output} if torch.is_tensor(output) else tensors_in(output)).items():
        if end.requires_grad:
            weights = prepared.draw.upstream_gradient(path, end).cpu()
            terms = (
                end.detach().cpu().to(torch.cdouble if end.is_complex() else torch.double)
                * weights.conj()
            )
            total += float(terms.real.nan_to_num(0, 0, 0).sum())
    return total


@dataclass
class SampledGradients(Trial):
    with_backward: bool = True

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        found = {k: g for k, g in gradients_of(prepared, draw).items() if is_plain(g)}
        steps = {k: 2 * (g.numel() // MOST_SAMPLED) + 1 for k, g in found.items()}
        return Observation(
            {"gradients": {k: g.flatten()[:: steps[k]].cpu().clone() for k, g in found.items()}}
        )


def gradients_of(prepared: Prepared, draw: Draw) -> Tensors:
    prepared.start(draw, backward=True, compared=True)
    with prepared.entered():
        prepared.backward(prepared.forward())
        return collect_gradients(prepared)


@dataclass
class Differences:
    """Of one prepared variant, on one draw."""

    prepared: Prepared
    draw: Draw
    rounding: float

    def __post_init__(self) -> None:
        self.gradients = gradients_of(self.prepared, self.draw)
        self.prepared.start(self.draw, backward=True, compared=True)
        self.tensors = movable_in(self.prepared)
        # torch gives an embedding's padding row no gradient, on purpose.
        tables = (
            m
            for m in modules_of(self.prepared).values()
            if getattr(m, "padding_idx", None) is not None
        )
        rows = {id(getattr(table, "weight", None)): table.padding_idx for table in tables}
        self.padding: dict[str, Any] = {
            k: rows[id(t)] for k, t in self.tensors.items() if id(t) in rows
        }
        self.steps = [step for step in STEPS if step > self.rounding]

    def loss_at(self, directions: Tensors, step: float) -> float:
        prepared, draw = self.prepared, self.draw
        own = {name: draw.values[name] for name in draw.changeable}
        values, inputs = Copier(widen=bool(prepared.settings.widen)).tree([own, draw.inputs])
        moved = replace(draw, values=draw.values | values, inputs=inputs)
        given = {
            k: t
            for n, v in (values | inputs).items()
            for k, t in tensors_in(v, f"input {n}").items()
        }
        for name in given.keys() & directions.keys():
            given[name].detach().add_(directions[name].to(given[name]), alpha=step)
        prepared.start(moved, backward=True, compared=True)
        for name, tensor in prepared.weights.state().items():
            if name in directions:
                tensor.detach().add_(directions[name], alpha=step)
        if prepared.variant.inputs and not prepared.trains:  # They may be made from the weights.
            prepared.feed(moved)
        with prepared.entered():
            return weighted_output(prepared)

    def compared(self, names: Sequence[str], number: int) -> tuple[float, Slope, float]:
        """The backward's slope, the forward's, and the size that errors are a share of."""
        directions = {name: direction_for(name, self.tensors[name], number) for name in names}
        for name in directions.keys() & self.padding.keys():
            directions[name][self.padding[name]] = 0
        terms = [
            (self.gradients[k].conj() * directions[k]).real for k in names if k in self.gradients
        ]
        claimed = math.fsum(float(one.sum(dtype=torch.double)) for one in terms)
        size = math.hypot(*(float(one.norm()) for one in terms))
        loss_at, best = functools.cache(functools.partial(self.loss_at, directions)), None
        for step in self.steps:
            slope = slope_of(loss_at, step)
            best = min(best or slope, slope, key=lambda one: one.doubt)
            if slope.doubt < size * ROUNDING[torch.float16] / 4 and self.allows(
                claimed, slope, size
            ):
                self.steps.insert(0, self.steps.pop(self.steps.index(step)))
                return claimed, slope, size
        assert best
        return claimed, best, max(size, abs(best.value)) if math.isfinite(size) else 1

    def tolerance(self, slope: Slope, size: float) -> float:
        return (
            MOST_ERROR.worst**2 * slope.doubt
            + MOST_ERROR.worst * max(self.rounding, ROUNDING[torch.float32]) * size
        )

    def allows(self, claimed: float, slope: Slope, size: float) -> bool:
        return abs(claimed - slope.value) <= self.tolerance(slope, size)

    def culprit(self, names: list[str], number: int) -> list[str]:
        """Halves them for as long as one half alone is wrong."""
        for half in (names[len(names) // 2 :], names[: len(names) // 2]) if names[1:] else ():
            if not self.allows(*self.compared(half, number)):
                return self.culprit(half, number)
        return names


@dataclass
class Derivative:
    lineup: Lineup
    name: str
    options: Tolerances

    def differences(self) -> Differences:
        """In float64, if it runs in that."""
        lineup, own = self.lineup, self.lineup.case.settings(self.name)
        with contextlib.suppress(*FAILURES):
            return Differences(lineup.prepare(self.name, own.widened()), lineup.case.draw(), 0)
        prepared = lineup.prepared(self.name)
        return Differences(prepared, lineup.case.draw(), settings_rounding(lineup, prepared))

    def by_differences(self, result: Result) -> bool:
        """Whether they were taken in float64."""
        own, resolutions = self.differences(), []
        if not (names := list(own.tensors)) or not own.gradients:
            raise Limit("the output has no gradient, to any input or weight")
        count = 1 if is_large(own.prepared) else DIRECTIONS
        for number in range(count):
            claimed, slope, size = own.compared(names, number)
            if not own.allows(claimed, slope, size):
                names = own.culprit(names, number)
                claimed, slope, size = own.compared(names, number)
                told = f"along a random direction, backward gives the slope {claimed:.6g}"
                result.summary = f"the gradient of {names[0]} is not the forward's"
                result.metrics = {"path": names[0], "instance": f"direction={number}"}
                result.mark(
                    Status.FAIL,
                    f"{result.summary}: {told}, and finite differences {slope.value:.6g}",
                )
                return False
            resolutions.append(own.tolerance(slope, size) / size if size else math.inf)
        result.covered = Coverage(names, trials=count, phases=["backward"])
        if (resolution := min(resolutions)) > COARSEST:
            told = "finite differences are too rough here, as for steps, or in 16 bits without a float64 form"
            result.mark(Status.INCONCLUSIVE, told)
            return False
        result.metrics = {"trials": count, "resolution": resolution}
        result.summary = f"{counted(count, 'direction')}, resolution {resolution:.1g}"
        return not own.rounding

    def by_own_precision(self, result: Result) -> None:
        """Its backward may be another in its own dtype, or through its backend."""
        lineup, name = self.lineup, self.name
        reference, sides = Reference(lineup, name, SampledGradients()), OneVariant(
            lineup, name, name, "its own"
        )
        own, wide = reference.observed(), reference.observed(reference.in_float64(sides.variant))
        usual = own.values["gradients"]
        exact = {
            k: g.to(usual[k].dtype) if k in usual else g
            for k, g in wide.values["gradients"].items()
        }
        comparison = Comparison(sides, reference, "gradients", self.options)
        comparison.referee.rule = replace(
            comparison.rule, is_mutual=True
        )  # Or float64 would pass as such.
        found = comparison.verdict(Observation({"gradients": exact}))
        if found and found.status == Status.FAIL:
            result.summary = "its gradients are right in float64 alone"
            result.metrics = {**found.metrics}
            result.mark(Status.FAIL, f"{result.summary}: there, {found.reason}")

    def run(self, result: Result) -> None:
        """On shaken constants, as a weight of one or a gate of zero hides a term."""
        case = self.lineup.case
        if constant_names(OneVariant(self.lineup, self.name, self.name)):
            self.lineup = Lineup(case.redrawn(shaken(case.draw(), {})))
        if self.by_differences(result):
            self.by_own_precision(result)
        self.lineup.case.outcomes.known.clear()

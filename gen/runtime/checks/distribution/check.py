"""The distribution check."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ...core.declaration import Defect
from ...core.errors import FAILURES, Limit, Refusal, explain
from ...core.lineup import Check, Lineup
from ...core.results import Coverage, Result, Role, Status
from ...core.side import Side
from ...judge.evidence import ROUNDING
from ...judge.yardstick import LESS_STABLE, MOST_ERROR
from ..equivalence.precision import settings_rounding
from .sampling import NOT_A_NUMBER, Sample, followed_places, samples_of_calls
from .two_samples import FALSE_FAILURES, SampleTests, Sign, sign_in_means, snapped

# Below this p-value, each side is called so many times more. That finds what `draws` alone would
# find only now and then, and costs a right variant little.
WORTH_MORE, MORE_DRAWS = 1, 3
COARSEST_DISTANCE = 0.25  # That a pass may have missed.
SamplesByPath = dict[str, Sample]
Sampler = Callable[[int, int], SamplesByPath]  # For so many draws, from a seed.


def together(first: SamplesByPath, more: SamplesByPath) -> SamplesByPath:
    return {
        path: one._replace(
            followed=torch.cat([one.followed, more[path].followed]), sums=one.sums + more[path].sums
        )
        for path, one in first.items()
    }


def element_name(path: str, place: Sequence[Any]) -> str:
    return path + (str(list(map(int, place))) if place else "")


def strongest_sign(
    ours: SamplesByPath, theirs: SamplesByPath, rounding: float, against: str
) -> tuple[Sign, SampleTests]:
    columns, names, in_means = list[torch.Tensor](), list[str](), list[Sign]()
    for path, usual in theirs.items():
        own, draws = ours[path], len(usual.followed)
        rtol = rounding if usual.is_floating or own.is_floating else 0
        sizes = usual.followed[usual.followed.abs() < NOT_A_NUMBER].abs()
        atol = rtol * float(sizes.median().nan_to_num(0))
        pairs = zip(own.followed.T, usual.followed.T, strict=True)
        columns += [snapped(a.contiguous(), b.contiguous(), rtol, atol) for a, b in pairs]
        names += [element_name(path, place) for place in followed_places(usual.shape)]
        slack = atol + rtol * (usual.sums[1] / draws).sqrt()
        p_value, index = sign_in_means(own.sums, usual.sums, draws, slack)
        name = element_name(
            path, torch.unravel_index(torch.tensor(index), usual.shape) if usual.shape else ()
        )
        means = (float(side.sums[0, index]) / draws for side in (own, usual))
        in_means.append(
            Sign(
                p_value * len(theirs),
                f"the mean of {name} is {next(means):.6g} for {against}'s {next(means):.6g}",
            )
        )
    tests = SampleTests(
        torch.stack(columns, 1),
        torch.cat([one.followed for one in theirs.values()], 1),
        names,
        against,
    )
    signs = [*tests.signs(), min(in_means)]
    # Where several are sure, an element's own distribution is the plainest to tell.
    found = next((sign for sign in signs if sign.p_value < FALSE_FAILURES**2), min(signs))
    return found._replace(p_value=min(1.0, found.p_value * len(signs))), tests


def judged_samples(
    take_ours: Sampler, take_theirs: Sampler, draws: int, rounding: float, first: Side | None = None
) -> tuple[Sign, SampleTests | None]:
    """Without tests if they differ in form."""
    first, ours, theirs = first or Side(), take_ours(draws, 1), take_theirs(draws, 2)
    forms = [{path: one.shape for path, one in side.items()} for side in (ours, theirs)]
    if forms[0] != forms[1]:
        return Sign(0, f"it gives {forms[0]} for {first.title}'s {forms[1]}"), None
    if not theirs:
        raise Limit("neither side gives a number")
    share = min(
        LESS_STABLE * MOST_ERROR.worst * rounding, MOST_ERROR.worst * ROUNDING[torch.bfloat16]
    )
    sign, tests = strongest_sign(ours, theirs, share, first.title)
    is_open = sign.p_value < WORTH_MORE or tests.resolution(FALSE_FAILURES / 6) > COARSEST_DISTANCE
    if first.wants_all or (is_open and not sign.is_sure):
        ours = together(ours, take_ours(MORE_DRAWS * draws, 3))
        return strongest_sign(
            ours, together(theirs, take_theirs(MORE_DRAWS * draws, 4)), share, first.title
        )
    return sign, tests


@dataclass
class Distribution(Check):
    name, role = "distribution", Role.PROOF
    covers, crosses = (Defect.VALUE,), True
    nothing_to_do = "there is no other variant to hold against the baseline"
    draws: int = 10_000

    def baseline_samples(self, lineup: Lineup, draws: int, seed: int) -> SamplesByPath:
        def take() -> SamplesByPath:
            found = lineup.visit(lineup.baseline, samples_of_calls, draws, seed)
            return {path: Sample(*one) for path, one in found.items()}  # A recording's are tuples.

        try:
            return lineup.case.outcomes.get((self.name, lineup.baseline, draws, seed), take)
        except FAILURES as error:
            raise Limit(f"the baseline gave no samples: {explain(error)}") from None

    def fill(self, lineup: Lineup, result: Result) -> None:
        name, first = result.variant, lineup.side(lineup.baseline)
        if (draws := lineup.options(self, name).draws) < 1:
            raise Refusal(f"draws must be at least 1, not {draws}")
        rounding = max(
            settings_rounding(lineup, lineup.prepared(k)) for k in (name, lineup.baseline)
        )
        sides = partial(lineup.visit, name, samples_of_calls), partial(
            self.baseline_samples, lineup
        )
        sign, tests = judged_samples(*sides, draws, rounding, first)
        if tests:
            self.conclude(result, sign, tests)
        else:
            result.mark(Status.FAIL, sign.told)

    def conclude(self, result: Result, sign: Sign, tests: SampleTests) -> None:
        draws, resolution = len(tests.ours), tests.resolution(FALSE_FAILURES / 6)
        result.metrics, result.summary = {
            "draws": draws,
            "least_p": sign.p_value,
        }, f"{draws:,} draws"
        result.covered = Coverage(tests.names, trials=draws, values=True)
        if sign.is_sure:
            # The tests take each call for a new draw, which those of a chain are not.
            halves = tests.theirs[: draws // 2], tests.theirs[draws - draws // 2 :]
            own = min(SampleTests(*halves, tests.names, "its second half").signs())
            if own.p_value <= FALSE_FAILURES:
                result.mark(Status.INCONCLUSIVE, f"{tests.against} differs from itself: {own.told}")
            else:
                result.mark(Status.FAIL, f"{sign.told} (p < {max(sign.p_value, 1e-99):.1g})")
        elif (tests.theirs == NOT_A_NUMBER).any():
            result.mark(Status.INCONCLUSIVE, "both sides give NaN")
        elif resolution > COARSEST_DISTANCE:
            result.mark(
                Status.INCONCLUSIVE,
                f"a distance of {resolution:.2g} could have passed; raise `draws`",
            )
        elif (tests.theirs == tests.theirs[0]).all():
            told = (
                "each call gives the same; for dropout set `mode: train`, or else use `equivalence`"
            )
            result.mark(Status.INCONCLUSIVE, told)
        else:
            result.metrics["resolution"] = resolution
            result.summary += f", resolution {resolution:.2g}"

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in lineup.names[1:]:
            yield lineup.attempt(name, self, self.name, partial(self.fill, lineup))

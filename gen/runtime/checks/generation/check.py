"""The generation check."""

import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from ...core.declaration import Defect, Demands
from ...core.draw import Draw
from ...core.errors import Refusal, Skip
from ...core.lineup import Check, Lineup
from ...core.results import Coverage, Result, Role, Status
from ...core.scope import Scope, evaluate
from ...judge.verdict import Verdict
from ..closeness import LIMITS, kl_of, top1_of
from ..equivalence.check import Equivalence
from ..equivalence.comparison import Comparison
from ..equivalence.precision import settings_rounding
from ..equivalence.reference import Reference
from ..equivalence.second_looks import only_while_constant, with_shaken_constants
from ..equivalence.sides import Sides
from ..scores import format_score, score_of
from ..through_data import DataPass, demand_of_each, fewest_items
from ..timing.ratio_rules import CrowdWatch, RatioRules
from .parting import Parting, parting_of
from .speed import describe_speed
from .steps import ForcedTrial, Generated, logits_on, observation_of, tokens_on

JUDGED_ITEMS = 2  # By equivalence's rule, whose referee may generate again many times.
FEWEST_GENERATIONS, MOST_GENERATIONS = 5, 200
GARBAGE_KL = 10  # About the log of a vocabulary's size.
# The metrics that the baseline lacks.
PAIRED = {"kl", "top1", "items", "parted", "parts_at", "parts_in_item", "near_tie"}


@dataclass
class Generations:
    """One variant's, over the items."""

    kl: list[float] = field(default_factory=list)
    top1: list[float] = field(default_factory=list)
    parting: Parting | None = None  # The first, or the first that is no near tie.
    parted: int = 0
    verdict: Verdict = field(default_factory=Verdict)
    timed: list[Generated] = field(default_factory=list)


def would_notice_garbage(asserts: Demands | None, scope: Scope) -> bool:
    items = range(max(scope["items"], 1))
    garbage = {
        "kl": score_of([GARBAGE_KL for _ in items], [0 for _ in items]),
        "parted": len(items),
    }
    garbage |= {"top1": score_of([0 for _ in items], [1 for _ in items])}
    return bool(asserts and not asserts.about(set(garbage)).hold(scope | garbage))


@dataclass
class Generation(Check):
    name, role, needs = "generation", Role.PROOF, [Role.PROOF]
    covers = Defect.VALUE, Defect.CACHED_RESULT, Defect.LOSSY_VALUE
    asserts_itself = takes_all_items = crosses = True
    trials: int = 2
    budget: float = 3

    def judge_logits(self, sides: Sides, reference: Reference, forced: Generated) -> Verdict:
        options = sides.lineup.options(
            sides.lineup.scenario.find(Equivalence) or Equivalence(), sides.second
        )
        return (
            Comparison(sides, reference, "output", options).verdict(observation_of(forced))
            or Verdict()
        )

    def compare(self, walk: DataPass, draw: Draw, found: dict[str, Generations]) -> None:
        lineup, item, first = walk.lineup, walk.item or 0, None
        with walk.guarding(lineup.baseline):
            first = lineup.visit(lineup.baseline, logits_on, draw, [])
            reference = Reference(lineup, lineup.baseline, ForcedTrial(given=first.logits), draw)
            reference.remember(observation_of(first))
        for name in [name for name in walk.names if name != lineup.baseline]:
            with walk.guarding(name):
                if not first:
                    raise Skip(f"the baseline, {lineup.baseline}, gave no tokens")
                sides, own = Sides(lineup, lineup.baseline, name), found[name]
                forced = lineup.visit(name, logits_on, draw, first.logits)
                rounding = max(
                    settings_rounding(lineup, side) for side in (sides.baseline, sides.variant)
                )
                free = lineup.visit(name, tokens_on, draw)
                if parting := parting_of(item, first, free.tokens, rounding):
                    own.parted += 1
                    if not own.parting or own.parting.is_near_tie > parting.is_near_tie:
                        own.parting = parting
                if not torch.equal(forced.tokens, first.tokens):
                    told = f"on item {item}, even from the baseline's logits it picks other tokens"
                    own.verdict = Verdict(Status.FAIL, told)
                elif [t.shape for t in forced.logits] != [t.shape for t in first.logits]:
                    raise Refusal(
                        "it calls the model otherwise than the baseline, so the steps cannot be paired"
                    )
                else:
                    ours, theirs = torch.cat(forced.logits), torch.cat(first.logits)
                    own.kl.append(kl_of(ours, theirs))
                    own.top1.append(top1_of(ours, theirs))
                    is_due = (
                        item < JUDGED_ITEMS
                        or sides.wants_all
                        or (parting and not parting.is_near_tie)
                    )
                    is_due = is_due or own.kl[-1] > max(own.kl[:-1], default=0)  # The worst so far.
                    if is_due and own.verdict.status == Status.PASS and not sides.is_lossy:
                        own.verdict = self.judge_logits(sides, reference, forced)
                        own.verdict.reason = (
                            f"on item {item}, with the baseline's tokens, {own.verdict.reason}"
                        )

    def time(
        self, walk: DataPass, found: dict[str, Generations], rules: RatioRules, budget: float
    ) -> None:
        lineup, shuffler = walk.lineup, random.Random()
        end = time.monotonic() + budget * len(walk.names)
        for done, draw in enumerate(walk.draws(MOST_GENERATIONS, MOST_GENERATIONS), start=1):
            for name in shuffler.sample(walk.names, len(walk.names)):
                with walk.guarding(name):
                    found[name].timed.append(lineup.visit(name, tokens_on, rules.inputs_like(draw)))
            if done >= FEWEST_GENERATIONS and time.monotonic() > end:
                break

    def describe_tokens(self, own: Generations, result: Result) -> Scope:
        found: Scope = {"items": len(own.kl), "parted": own.parted}
        if own.kl:
            found |= {"kl": score_of(own.kl, [0] * len(own.kl), LIMITS[kl_of])}
            found |= {"top1": score_of(own.top1, [1] * len(own.top1), LIMITS[top1_of])}
            result.details = [format_score(name, found[name]) for name in ("kl", "top1")]
        if parting := own.parting:
            found |= {"parts_at": parting.position, "parts_in_item": parting.item}
            found |= {"near_tie": parting.is_near_tie}
            place = f"at position {parting.position}" if parting.position >= 0 else "in the prompt"
            told = f"on item {parting.item}, the tokens part {place}"
            result.details.insert(0, f"{told}: {parting.told}")
        result.summary = f"tokens part on {own.parted} of the items" if parting else "same tokens"
        if own.verdict.status != Status.PASS:
            result.mark(own.verdict.status, own.verdict.reason or "")
        elif any(map(math.isnan, own.kl)):
            result.mark(Status.FAIL, "its logits are not all numbers")
        return found

    def doubt_constants(self, sides: Sides, asserts: Demands | None, result: Result) -> None:
        if not (shaken := with_shaken_constants(sides)):
            return
        lineup, name, again = shaken[0].lineup, sides.second, Result(sides.second, "", "")
        walk, found = DataPass(lineup, self, only=[sides.first, name]), {name: Generations()}
        walk.start(compared=True)
        self.compare(walk, lineup.case.draw(), found)
        if not walk.lost:
            scope = (
                lineup.scope(name) | dict(result.metrics) | self.describe_tokens(found[name], again)
            )
            if (
                asserts
                and sides.is_lossy
                and not asserts.about({"kl"}).without({"output"}).hold(scope)
            ):
                again.mark(Status.FAIL, "its assertions on kl do not hold")
        if again.status == Status.FAIL:
            result.mark(Status.INCONCLUSIVE, only_while_constant(shaken[1], again.reason))
        lineup.case.outcomes.known.clear()

    def fill(
        self,
        lineup: Lineup,
        found: dict[str, Generations],
        rules: RatioRules,
        is_busy: bool,
        result: Result,
    ) -> None:
        name, own, first = result.variant, found[result.variant], found.get(lineup.baseline)
        rival_of = first.timed if first and own is not first else None
        metrics = self.describe_tokens(own, result) if own is not first else {}
        result.metrics = metrics | describe_speed(own.timed, rival_of)[0]
        options, count = lineup.options(self, name), len(own.kl or own.timed)
        asserts = options.asserts and options.asserts.without(PAIRED if own is first else set())
        result.covered = Coverage(["tokens", "logits"], count if lineup.scenario.data else 0, count)
        demand_of_each(lineup, asserts, result, fewest_items(lineup, options.trials))
        scope = lineup.scope(name) | dict(result.metrics)
        result.covered.values = not lineup.is_lossy(name) or would_notice_garbage(asserts, scope)
        if own is not first and result.status == Status.PASS:
            self.doubt_constants(Sides(lineup, lineup.baseline, name), asserts, result)
        rules.compare_again(name)
        doubt = None if own is first else rules.objection(name, is_busy)
        is_withheld = doubt or result.status.is_failure
        speed, words = describe_speed(own.timed, None if is_withheld else rival_of)
        result.metrics = metrics | speed | ({"busy": True} if is_busy else {})
        if rival_of and not is_withheld:
            result.metrics |= {"checked": rules.is_checked(name, result)}
            words += [] if result.metrics["checked"] else ["unchecked"]
        elif doubt and result.status == Status.PASS:
            result.mark(*doubt)
        result.summary = ", ".join(filter(None, [result.summary, *words]))
        rules.describe(name, result)

    def run(self, lineup: Lineup) -> Iterator[Result]:
        walk, found = DataPass(lineup, self), {name: Generations() for name in lineup.names}
        trials, budget = 0, 0.0
        with walk.guarding(*lineup.names):
            trials, budget = (
                evaluate(v, lineup.case.scope(lineup.baseline)) for v in (self.trials, self.budget)
            )
            if not (trials >= 1 and 0 < budget < math.inf):
                raise Refusal("budget and trials must be above 0")
        walk.start(compared=True)
        for draw in walk.draws(fewest_items(lineup, trials)):
            self.compare(walk, draw, found)
        walk.only = [name for name in lineup.names if lineup.side(name).is_live]
        rules = RatioRules.for_calls(lineup, walk.names)
        walk.start(compared=True)
        crowd = CrowdWatch(lineup, walk.names)
        self.time(walk, found, rules, lineup.session.flags.budget or budget)
        found = {name: found[name] for name in walk.names}
        fill = partial(self.fill, lineup, found, rules, crowd.is_busy())
        for name in lineup.names:
            if name in walk.lost or name in found:
                yield walk.lost.get(name) or lineup.attempt(name, self, self.name, fill)

"""Naming the best variant, of those whose checks all hold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.lineup import Check, Lineup
from ..core.results import Result, Role, Status


class GoalValue(NamedTuple):
    value: float
    low: float
    high: float


def goal_value_of(metrics: dict[str, Any], metric: str, field: str) -> GoalValue | None:
    if isinstance(found := metrics.get(metric), dict):
        named = {"mean": ("low", "high"), "change": ("change_low", "change_high")}
        if field not in found:
            return None
        return GoalValue(found[field], *(found[end] for end in named.get(field, (field, field))))
    if not isinstance(found, (int, float)):
        return None
    if "speedup" in metrics and (metric == "seconds" or metric.endswith("_per_second")):
        ends = [
            metrics.get(k, far) / metrics["speedup"]
            for k, far in (("speedup_low", 1e-9), ("speedup_high", 1e9))
        ]
        return GoalValue(
            found, *sorted(found / e if metric == "seconds" else found * e for e in ends)
        )
    return GoalValue(
        found, metrics.get(f"{metric}_low", found), metrics.get(f"{metric}_high", found)
    )


@dataclass
class Choose(Check):
    name, role = "choose", Role.CHOICE
    minimize: str = ""  # check.metric, and for quality perhaps .field.
    maximize: str = ""

    def objection(self, lineup: Lineup, name: str) -> str | None:
        if lineup.is_lossy(name) and not lineup.account.is_checked(name):
            told = "it is lossy, and no assertion on its quality has passed"
            return lineup.account.objection_to(name) or told
        return lineup.account.objection_to(name)

    def run(self, lineup: Lineup) -> Iterator[Result]:
        goal, sign = self.minimize or self.maximize, 1 if self.minimize else -1
        check, metric, field, *_ = *goal.split("."), "mean"
        if not (results := [result for result in lineup.found if result.check == check]):
            return
        standings, out = dict[str, GoalValue](), dict[str, str]()
        for name in lineup.names:
            # Of several phases, the first.
            metrics = next((dict(r.metrics) for r in results if r.variant == name), {})
            if name == lineup.baseline and metrics and metric.endswith(("speedup", "_ratio")):
                metrics = {metric: 1}
            standing = goal_value_of(metrics, metric, field)
            if (
                (reason := self.objection(lineup, name))
                or not standing
                or math.isnan(standing.value)
            ):
                out[name] = reason or f"it has no {goal}"
            else:
                standings[name] = standing
        order = sorted(standings, key=lambda name: sign * standings[name].value)
        result = Result(next(iter(order), lineup.baseline), self.name, self.name)
        if any(r.metrics.get("busy") for r in results):
            yield result.mark(Status.INCONCLUSIVE, "the machine was busy, so none is chosen")
            return
        told = [f"{name}: {reason}" for name, reason in out.items()]
        if not order:
            yield result.mark(Status.INCONCLUSIVE, "\n".join(["no variant can be chosen", *told]))
            return
        best = standings[order[0]]
        chosen = [
            k for k in order if standings[k].low <= best.high and best.low <= standings[k].high
        ]
        result.metrics = {"chosen": chosen, "goal": goal}
        result.summary = f"{' or '.join(chosen)}, by the {'least' if sign > 0 else 'most'} {goal}"
        result.summary += ", which cannot tell them apart" if chosen[1:] else ""
        if not all(k == lineup.baseline or lineup.account.is_checked(k) for k in chosen):
            result.summary += ", unchecked"
        if result.variant != lineup.baseline:
            result.metrics = {
                **result.metrics,
                "checked": lineup.account.is_checked(result.variant),
            }
        result.details = [f"not {line}" for line in told]
        yield result

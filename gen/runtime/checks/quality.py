"""The quality check: metrics over all of the data."""

import collections
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from ..core.draw import Draw
from ..core.errors import Refusal, Skip
from ..core.lineup import Lineup
from ..core.results import Result, Status
from ..core.scenario import Check
from ..core.scope import Formula, evaluate, wanted
from ..script.report import counted
from ..values.copying import Copier
from ..values.kinds import identical
from ..values.trees import leaves
from .closeness import BUILT_IN, LIMITS, relative_error_of
from .equivalence.check import Equivalence
from .equivalence.reference import Trial
from .equivalence.sides import Sides
from .scores import Score, format_score, mean_interval, score_of
from .through_data import DataPass, fewest_items, note_agreement

APART = ""  # In place of a metric: the relative error of a variant that should have none.
Columns = dict[tuple[str, str], list[float]]  # By variant and metric.


def as_number(name: str, value: object) -> float:
    if isinstance(value, torch.Tensor) and value.numel() != 1:
        raise Refusal(
            f"{name} gives {value.numel():,} numbers for one item; reduce it, as by .mean()"
        )
    return float(value)  # type: ignore[arg-type]


def apartness(output: object, expected: object) -> float:
    with contextlib.suppress(Refusal):
        return error if not math.isnan(error := relative_error_of(output, expected)) else math.inf
    ours, theirs = leaves(output), leaves(expected)
    return float(
        ours.keys() != theirs.keys() or not all(identical(ours[k], theirs[k]) for k in ours)
    )


def disagreement(lineup: Lineup, name: str, errors: list[float]) -> str | None:
    """Equivalence saw only the first items, so it also gets the one that is furthest off."""
    if not (any(errors) and (check := lineup.scenario.find(Equivalence))):
        return None
    item = errors.index(max(errors))
    verdicts = check.compare(Sides(lineup, lineup.baseline, name), Trial(item)).values()
    wrong = (found.reason for found in verdicts if found.status == Status.FAIL)
    return next((f"it is not `lossy`, and on item {item}, {reason}" for reason in wrong), None)


@dataclass
class Quality(Check):
    name, asserts_itself = "quality", True
    metrics: dict[str, Formula | None] = field(
        default_factory=lambda: {"cosine": None, "relative_error": None}
    )
    trials: int = 32

    def formulas(self) -> dict[str, Formula]:
        return {name: given or BUILT_IN[name] for name, given in self.metrics.items()}

    def measure(self, walk: DataPass, draw: Draw, columns: Columns) -> None:
        lineup, scope = walk.lineup, draw.values | draw.inputs
        for name in walk.names:
            with walk.guarding(name):
                prepared = lineup.prepared(name)
                prepared.announce()
                prepared.feed(draw)
                with prepared.entered():
                    output = Copier(torch.device("cpu")).tree(prepared.forward())
                if name == lineup.baseline:
                    scope["expected"] = output
                elif "expected" not in scope:
                    raise Skip(f"the baseline, {lineup.baseline}, gave no output")
                elif lineup.scenario.find(Equivalence) and not lineup.is_lossy(name):
                    columns[name, APART].append(apartness(output, scope["expected"]))
                known = prepared.scope | scope | {"output": output}
                for metric, formula in self.formulas().items():
                    with torch.no_grad():
                        columns[name, metric].append(as_number(metric, evaluate(formula, known)))

    def scores(self, lineup: Lineup, name: str, columns: Columns) -> dict[str, Score]:
        found = {}
        for metric, formula in self.formulas().items():
            own, usual = columns[name, metric], columns[lineup.baseline, metric]
            if "expected" not in wanted(formula):
                changes = mean_interval(
                    [ours - theirs for ours, theirs in zip(own, usual, strict=True)]
                )
                middle = [sum(own) / len(own)] * len(own)
                found[metric] = score_of(own, middle if own is usual else usual)
                found[metric].update(
                    zip(("change", "change_low", "change_high"), changes, strict=True)
                )
            elif own is not usual:
                found[metric] = score_of(own, usual, LIMITS.get(formula))
        return found

    def fill(self, lineup: Lineup, columns: Columns, result: Result) -> None:
        scores, is_first = (
            self.scores(lineup, result.variant, columns),
            result.variant == lineup.baseline,
        )
        count = len(columns[result.variant, next(iter(self.metrics))])
        result.metrics = {**scores, "items": count}
        shown = {
            k: Score({f: v for f, v in s.items() if not (is_first and "change" in f)})
            for k, s in scores.items()
        }
        first, *result.details = map(format_score, shown, shown.values())
        result.summary = f"{first}, over {counted(count, 'item')}"
        if broken := [name for name, score in scores.items() if math.isnan(score.mean)]:
            result.mark(Status.FAIL, f"{broken[0]} is NaN on item {scores[broken[0]].worst_item}")
        elif problem := disagreement(lineup, result.variant, columns[result.variant, APART]):
            result.mark(Status.FAIL, problem)
        elif asserts := lineup.options(self, result.variant).asserts:
            asserts.without(self.metrics.keys() - scores).apply(lineup, result, lineup.case.draw())
        elif lineup.is_lossy(result.variant):
            result.metrics = {**result.metrics, "checked": False}
            result.summary += ", unchecked"

    def run(self, lineup: Lineup) -> Iterator[Result]:
        walk, trials = DataPass(lineup, self), 0
        columns: Columns = collections.defaultdict(list)
        with walk.guarding(*lineup.names):
            if (trials := evaluate(self.trials, lineup.case.scope(lineup.baseline))) < 1:
                raise Refusal(f"trials must be at least 1, not {trials}")
        walk.start(compared=True)
        for draw in walk.draws(fewest_items(lineup, trials)):
            self.measure(walk, draw, columns)
        is_paired = all("expected" in wanted(formula) for formula in self.formulas().values())
        for name in lineup.names:
            if name in walk.lost:
                note_agreement(lineup, result := walk.lost[name], False)
            elif name == lineup.baseline and is_paired:
                continue
            else:
                result = lineup.attempt(name, self, self.name, partial(self.fill, lineup, columns))
                is_asserted = result.status == Status.PASS and lineup.options(self, name).asserts
                note_agreement(lineup, result, bool(is_asserted) and lineup.is_lossy(name))
            yield result

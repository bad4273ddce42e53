"""The quality check: metrics over all of the data."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from ..core.account import first_few
from ..core.declaration import Defect, Demands
from ..core.draw import Draw
from ..core.errors import FAILURES, Refusal, Skip
from ..core.lineup import Check, Lineup
from ..core.results import Coverage, Result, Role, Status
from ..core.scope import Formula, Scope, evaluate, wanted
from ..script.report import counted
from ..values.copying import Copier
from ..values.trees import leaves
from .closeness import BUILT_IN, LIMITS
from .decoys import decoy_paths, decoys_of
from .equivalence.check import Equivalence
from .equivalence.second_looks import only_while_constant, with_shaken_constants
from .equivalence.sides import Sides
from .item_agreement import ItemAgreement
from .scores import Score, change_interval, format_score, score_of
from .through_data import DataPass, demand_of_each, fewest_items

DECOY_ITEMS = 4  # The first items, on which the assertions are tried with wrong outputs.
Columns = dict[tuple[str, str], list[float]]  # By variant and metric.


def as_number(name: str, value: object) -> float:
    if isinstance(value, torch.Tensor) and value.numel() != 1:
        raise Refusal(
            f"{name} gives {value.numel():,} numbers for one item; reduce it, as by .mean()"
        )
    return float(value)  # type: ignore[arg-type]


def next_output(lineup: Lineup, name: str, draw: Draw) -> object:
    """From the state that the earlier items left."""
    (prepared := lineup.prepared(name)).announce()
    prepared.feed(draw)
    with prepared.entered():
        return Copier(torch.device("cpu")).tree(prepared.forward())


@dataclass
class Measured:
    """Over all items."""

    columns: Columns = field(default_factory=lambda: collections.defaultdict(list))
    paths: dict[str, None] = field(default_factory=dict)  # Of the baseline's outputs.
    agreements: dict[str, ItemAgreement] = field(default_factory=dict)
    fewest: int = 0


@dataclass
class Quality(Check):
    name, role = "quality", Role.PROOF
    covers = Defect.VALUE, Defect.CACHED_RESULT, Defect.LOSSY_VALUE
    asserts_itself = takes_all_items = crosses = True
    nothing_to_do = "there is no other variant to hold against the baseline"
    metrics: dict[str, Formula | None] = field(
        default_factory=lambda: {"cosine": None, "relative_error": None}
    )
    trials: int = 32

    def formulas(self) -> dict[str, Formula]:
        return {name: given or BUILT_IN[name] for name, given in self.metrics.items()}

    def add_item(self, columns: Columns, name: str, scope: Scope) -> None:
        for metric, formula in self.formulas().items():
            with torch.no_grad():
                columns[name, metric].append(as_number(metric, evaluate(formula, scope)))

    def measure(self, walk: DataPass, draw: Draw, found: Measured) -> None:
        lineup, scope = walk.lineup, draw.values | draw.inputs
        for name in walk.names:
            with walk.guarding(name):
                prepared, output = lineup.prepared(name), lineup.visit(name, next_output, draw)
                if not lineup.side(name).is_here:  # A metric may take the variant's own inputs.
                    prepared.load_inputs(draw)
                if name == lineup.baseline:
                    scope["expected"] = output
                    found.paths |= dict.fromkeys(leaves(output, "output"))
                elif "expected" not in scope:
                    raise Skip(f"the baseline, {lineup.baseline}, gave no output")
                elif (check := lineup.scenario.find(Equivalence)) and not lineup.is_lossy(name):
                    if name not in found.agreements:
                        found.agreements[name] = ItemAgreement(
                            Sides(lineup, lineup.baseline, name), check
                        )
                    found.agreements[name].note(walk.item or 0, output, scope["expected"])
                self.add_item(found.columns, name, prepared.scope | scope | {"output": output})

    def scores(self, lineup: Lineup, name: str, columns: Columns) -> dict[str, Score]:
        found = {}
        for metric, formula in self.formulas().items():
            own, usual = columns[name, metric], columns[lineup.baseline, metric]
            if "expected" not in wanted(formula):
                changes = (0.0, 0.0, 0.0) if own is usual else change_interval(own, usual)
                middle = [sum(own) / len(own)] * len(own)
                found[metric] = score_of(own, middle if own is usual else usual)
                found[metric].update(
                    zip(("change", "change_low", "change_high"), changes, strict=True)
                )
            elif own is not usual:
                found[metric] = score_of(own, usual, LIMITS.get(formula))
        return found

    def holds_on(
        self, lineup: Lineup, name: str, asserts: Demands, scopes: list[Scope], count: int
    ) -> bool:
        """The assertions, if all items were like these."""
        columns: Columns = collections.defaultdict(list)
        try:
            for scope in scopes:
                self.add_item(columns, lineup.baseline, scope | {"output": scope["expected"]})
                self.add_item(columns, name, scope)
        except FAILURES:
            return False
        columns = {k: list(itertools.islice(itertools.cycle(v), count)) for k, v in columns.items()}
        scores = self.scores(lineup, name, columns) | {"items": count}
        return all(asserts.hold(scope | scores) for scope in scopes)

    def first_items(self, lineup: Lineup, name: str, fewest: int) -> list[Scope]:
        """What an assertion sees of each."""
        scopes = []
        for _, draw in itertools.islice(lineup.case.draws(fewest), DECOY_ITEMS):
            expected, output = (
                Copier(torch.device("cpu")).tree(lineup.sample_output(k, draw))
                for k in (lineup.baseline, name)
            )
            scopes.append(
                lineup.scope(name)
                | draw.values
                | draw.inputs
                | {"expected": expected, "output": output}
            )
        return scopes

    def doubt_constants(
        self, sides: Sides, asserts: Demands, usual: list[Scope], fewest: int, result: Result
    ) -> None:
        """A label's score means nothing on other weights, but closeness to the baseline does."""
        if not (shaken := with_shaken_constants(sides)):
            return
        unpaired = {k for k, given in self.formulas().items() if "expected" not in wanted(given)}
        asserts, name, other = asserts.without(unpaired), sides.second, shaken[0].lineup
        count = result.covered.trials
        with contextlib.suppress(*FAILURES):
            if self.holds_on(sides.lineup, name, asserts, usual, count) and not self.holds_on(
                other, name, asserts, self.first_items(other, name, fewest), count
            ):
                told = only_while_constant(shaken[1], "its assertions do not hold")
                result.mark(Status.INCONCLUSIVE, told)
        other.case.outcomes.known.clear()

    def unnoticed(
        self, lineup: Lineup, name: str, asserts: Demands, scopes: list[Scope], count: int
    ) -> list[str]:
        """The outputs that could be garbage without any assertion failing."""

        def is_noticed(path: str) -> bool:
            having = [scope for scope in scopes if path in decoy_paths(scope["output"])]
            for decoys in zip(*(decoys_of(scope["output"], path) for scope in having), strict=True):
                wrong = [scope | {"output": one} for scope, one in zip(having, decoys, strict=True)]
                if not self.holds_on(lineup, name, asserts, wrong, count):
                    return True
            return False

        return [path for path in decoy_paths(scopes[0]["output"]) if not is_noticed(path)]

    def vouch(
        self, lineup: Lineup, asserts: Demands | None, found: Measured, result: Result
    ) -> None:
        """Where assertions alone stand between a wrong output and a pass."""
        name = result.variant
        if asserts and asserts.needs() & {"output", *self.metrics}:
            scopes = self.first_items(lineup, name, found.fewest)
            missed = self.unnoticed(lineup, name, asserts, scopes, result.covered.trials)
            if not missed:
                sides = Sides(lineup, lineup.baseline, name)
                return self.doubt_constants(sides, asserts, scopes, found.fewest, result)
            if missed == decoy_paths(scopes[0]["output"]):
                told = "its assertions would hold for a garbage output too"
                result.mark(Status.INCONCLUSIVE, told)
            else:
                hint = "assert on that too, or drop it with `output`"
                result.reason = f"no assertion would notice garbage in {first_few(missed)}; {hint}"
        result.covered.values = False
        result.metrics = {**result.metrics, "checked": False}
        result.summary += ", unchecked"

    def fill(self, lineup: Lineup, found: Measured, result: Result) -> None:
        name, is_first = result.variant, result.variant == lineup.baseline
        scores = self.scores(lineup, name, found.columns)
        count = len(found.columns[name, next(iter(self.metrics))])
        result.metrics = {**scores, "items": count}
        result.covered = Coverage(
            list(found.paths), count if lineup.scenario.data else 0, count, values=True
        )
        shown = {
            k: Score({f: v for f, v in s.items() if not (is_first and "change" in f)})
            for k, s in scores.items()
        }
        first, *result.details = map(format_score, shown, shown.values())
        result.summary = f"{first}, over {counted(count, 'item')}"
        asserts, agreement = lineup.options(self, name).asserts, found.agreements.get(name)
        if broken := [k for k, score in scores.items() if math.isnan(score.mean)]:
            result.mark(Status.FAIL, f"{broken[0]} is NaN on item {scores[broken[0]].worst_item}")
        elif agreement and (verdict := agreement.verdict(found.fewest)):
            result.mark(verdict.status, verdict.reason or "")
        demand_of_each(
            lineup, asserts and asserts.without(self.metrics.keys() - scores), result, found.fewest
        )
        if result.status == Status.PASS and not (is_first or agreement):
            self.vouch(lineup, asserts, found, result)

    def run(self, lineup: Lineup) -> Iterator[Result]:
        walk, found = DataPass(lineup, self), Measured()
        with walk.guarding(*lineup.names):
            if (trials := evaluate(self.trials, lineup.case.scope(lineup.baseline))) < 1:
                raise Refusal(f"trials must be at least 1, not {trials}")
            found.fewest = fewest_items(lineup, trials)
        walk.start(compared=True)
        for draw in walk.draws(found.fewest):
            self.measure(walk, draw, found)
        is_paired = all("expected" in wanted(formula) for formula in self.formulas().values())
        for name in lineup.names:
            if name in walk.lost:
                yield walk.lost[name]
            elif name != lineup.baseline or not is_paired:
                yield lineup.attempt(name, self, self.name, partial(self.fill, lineup, found))

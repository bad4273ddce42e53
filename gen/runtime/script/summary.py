"""The summary of a sweep's speed-ups. Needs no torch."""

import collections
import math
import statistics
from typing import cast

from ..core.results import Record, Role
from ..core.scope import Scope
from .report import counted, format_ratio, subject_of

SMALLEST_EFFECT = 1.005
# The chance that any case at all is wrongly counted as faster or slower.
FAMILY_ERROR = 0.01


class SweepSummary:
    GROUPED_BY = ("variant", "part", "device", "environment", "against")

    def __init__(self) -> None:
        self.ratios: dict[tuple[object, ...], list[tuple[float, float]]] = {}
        self.cases: collections.Counter[tuple[object, ...]] = collections.Counter()

    def add(self, record: Record) -> None:
        if record.get("role") == Role.SPEED:
            key = tuple(map(record.get, self.GROUPED_BY))
            self.cases[key] += 1
            if "speedup" in (metrics := cast(dict[str, float], record["metrics"])):
                ratio = metrics["speedup"], metrics["p_value"]
                self.ratios.setdefault(key, []).append(ratio)

    def threshold(self) -> float:
        """Holm's step-down: only a p-value below this one counts."""
        ordered = sorted(p for ratios in self.ratios.values() for _, p in ratios)
        for rank, p in enumerate(ordered):
            if p > FAMILY_ERROR / (len(ordered) - rank):
                return p
        return math.inf

    def rows(self) -> list[Scope]:
        threshold, rows = self.threshold(), []
        for key, ratios in self.ratios.items():
            sure = [ratio for ratio, p in ratios if p < threshold]
            row: Scope = {k: v for k, v in zip(self.GROUPED_BY, key, strict=True) if v}
            row["geometric_mean"] = statistics.geometric_mean(r for r, _ in ratios)
            row["cases"] = len(ratios)
            row["cases_without_speedup"] = self.cases[key] - len(ratios)
            row["faster"] = sum(ratio > SMALLEST_EFFECT for ratio in sure)
            row["slower"] = sum(ratio < 1 / SMALLEST_EFFECT for ratio in sure)
            if self.cases[key] > 1:
                rows.append(row)
        return rows

    def lines(self) -> list[str]:
        count, lines = sum(map(len, self.ratios.values())), []
        for row in self.rows():
            lines.append(
                f"- {subject_of(cast(Record, row))}, {row['part']} on {row['device']}:"
                f" geometric mean {format_ratio(row['geometric_mean'])}x over"
                f" {counted(row['cases'], 'case')}, {row['faster']} faster and {row['slower']} slower"
            )
            if without := row["cases_without_speedup"]:
                lines[-1] += f"; {without} more have no speed-up"
        title = f"\nOver the sweep, corrected for {count} comparisons:\n"
        return [title, *lines] if lines else []

"""The summary of a sweep. Needs no torch."""

import math
import statistics

from ..core.report import format_ratio, subject_of
from ..core.scope import Table
from .ratios import SMALLEST_EFFECT

# The chance that any case at all is wrongly counted as faster or slower.
FAMILY_ERROR = 0.01


class SweepSummary:
    GROUPED_BY = ("variant", "part", "device", "environment", "against")

    def __init__(self) -> None:
        self.ratios: dict[tuple[str, ...], list[tuple[float, float]]] = {}
        self.cases: dict[tuple[str, ...], int] = {}

    def add(self, record: Table) -> None:
        if record["check"] == "timing":
            key = tuple(record.get(name, "") for name in self.GROUPED_BY)
            self.cases[key], metrics = self.cases.get(key, 0) + 1, record["metrics"]
            if "speedup" in metrics:
                ratio = metrics["speedup"], metrics["p_value"]
                self.ratios.setdefault(key, []).append(ratio)

    def threshold(self) -> float:
        """Holm's step-down: only a p-value below this one counts."""
        ordered = sorted(p for ratios in self.ratios.values() for _, p in ratios)
        late = (
            p
            for rank, p in enumerate(ordered)
            if p > FAMILY_ERROR / (len(ordered) - rank)
        )
        return next(late, math.inf)

    def rows(self) -> list[Table]:
        threshold, rows = self.threshold(), []
        for key, ratios in self.ratios.items():
            sure = [ratio for ratio, p in ratios if p < threshold]
            row: Table = {k: v for k, v in zip(self.GROUPED_BY, key, strict=True) if v}
            row["geometric_mean"] = statistics.geometric_mean(
                ratio for ratio, _ in ratios
            )
            row |= {
                "cases": len(ratios),
                "cases_without_speedup": self.cases[key] - len(ratios),
            }
            row["faster"] = sum(ratio > SMALLEST_EFFECT for ratio in sure)
            row["slower"] = sum(ratio < 1 / SMALLEST_EFFECT for ratio in sure)
            rows += [row] * (self.cases[key] > 1)
        return rows

    def lines(self) -> list[str]:
        count = sum(map(len, self.ratios.values()))
        lines = [
            f"- {subject_of(row)}, {row['part']} on {row['device']}: geometric mean"
            f" {format_ratio(row['geometric_mean'])}x over {row['cases']} case(s),"
            f" {row['faster']} faster and {row['slower']} slower"
            + f"; {row['cases_without_speedup']} more have no speed-up"
            * bool(row["cases_without_speedup"])
            for row in self.rows()
        ]
        return lines and [
            f"\nOver the sweep, corrected for {count} comparisons:\n",
            *lines,
        ]

"""The table that ends a run: a row for each variant. Needs no torch."""

import collections
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..core.results import Record, Role, Status, is_score
from .report import (
    SIZES,
    format_bytes,
    format_pairs,
    format_ratio,
    format_seconds,
    format_value,
    print_prose,
    print_rows,
    subject_of,
)

MOST_CASES = 6  # A longer sweep gets one row for each variant over all of it.
HEADS = ("case", "variant", "verdict", "quality", "time", "speed-up", "latency", "memory", "choice")
GRAVEST = (
    Status.FAIL,
    Status.ERROR,
    Status.XFAIL,
    Status.INCONCLUSIVE,
    Status.PASS,
    Status.SKIPPED,
)
PEAK_NOTE = "peak: the tensors that one call makes, without weights, inputs, or what bypasses torch"


def speedup_cell(metrics: dict[str, Any], name: str) -> str:
    ends = (float(metrics.get(f"{name}_{end}", far)) for end, far in (("low", 0), ("high", "inf")))
    cell = "{}x [{}, {}]".format(*map(format_ratio, (metrics[name], *ends)))
    return " ".join(
        filter(None, [cell, metrics.get("verdict"), "" if metrics.get("checked") else "unchecked"])
    )


def cells_from(record: Record) -> dict[str, list[str]]:
    metrics: dict[str, Any] = dict(record["metrics"])
    check, role, cells = record["check"], record.get("role"), collections.defaultdict(list)
    phase = f"{record['part']} " if record["part"] not in ("forward", "step", check) else ""
    for name, score in metrics.items():
        if is_score(score):
            cells["quality"].append(f"{name} {format_value(float(score['mean']))}")
    if (
        "max_error" in metrics
        and not record.get("matrix")
        and (record["part"] == "output" or record["status"] != Status.PASS)
        and "error" in record.get("summary", "")
    ):
        part = "" if record["part"] == "output" else f" in {record['part']}"
        cells["error"].append(f"max error {float(metrics['max_error']):.2g}{part}")
    if (
        metrics.get("checked") is False
        and "tokens_per_second" not in metrics
        and role == Role.PROOF
    ):
        cells["quality"].append("unchecked")
    if role == Role.SPEED and "seconds" in metrics:
        cells["time"].append(phase + format_seconds(metrics["seconds"]))
    if "tokens_per_second" in metrics:
        cells["time"].append(f"{metrics['tokens_per_second']:.3g} tokens/s")
        cells["latency"].append(f"first token {format_seconds(metrics['first_token_seconds'])}")
    for name in metrics.keys() & {"speedup", "tokens_per_second_speedup"}:
        cells["speed-up"].append(phase + speedup_cell(metrics, name))
    if "p50_ratio" in metrics:
        cells["by latency"].append(f"{format_ratio(1 / metrics['p50_ratio'])}x at p50")
        cells["by latency"] += [] if metrics.get("checked") else ["unchecked"]
    cells["latency"] += [
        f"{k} {format_seconds(metrics[k])}" for k in ("p50", "p99") if k in metrics
    ]
    cells["memory"] += [
        f"{phase}{k} {format_bytes(metrics[m])}" for m, k in SIZES.items() if m in metrics
    ]
    return cells


@dataclass
class VariantRow:
    """One variant in one case."""

    status: Status = Status.SKIPPED
    culprit: str = ""  # The check that gave it that status.
    cells: dict[str, list[str]] = field(default_factory=lambda: collections.defaultdict(list))
    is_compared: bool = False  # To a baseline, which it then is not.
    speedups: list[float] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        is_plain = self.status in (Status.PASS, Status.SKIPPED)
        return str(self.status) if is_plain else f"{self.status} in {self.culprit}"

    def row(self) -> list[str]:
        cells = self.cells | {"quality": self.cells["quality"] or self.cells["error"]}
        cells["speed-up"] = cells.get("speed-up") or self.cells["by latency"]
        return [self.verdict, *(", ".join(cells.get(head, ())) for head in HEADS[3:])]


class ClosingTable:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.cases: dict[str, dict[str, VariantRow]] = {}
        self.checks: set[str] = set()
        self.choices: list[str] = []
        self.has_sizes = False
        self.devices: set[str] = set()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if record.get("absent_device") or record.get("role") in (Role.ADVICE, None):
            return
        self.devices.add(device := record.get("requested_device", record["device"]))
        own = self.cases.setdefault(f"{format_pairs(record['case'])} on {device}".strip(), {})
        if record["role"] == Role.CHOICE:
            self.choices.append(record.get("summary") or f"none: {record['reason']}".split("\n")[0])
            chosen: Any = record["metrics"].get("chosen", [])
            for name in chosen:
                row = own.setdefault(subject_of(record | {"variant": name}), VariantRow())
                row.cells["choice"].append("tied" if chosen[1:] else "best")
            return
        row = own.setdefault(subject_of(record), VariantRow())
        self.checks.add(record["check"])
        row.is_compared |= record["role"] == Role.PROOF and not record.get("baseline")
        self.has_sizes |= not record["metrics"].keys().isdisjoint(SIZES)
        if GRAVEST.index(record["status"]) < GRAVEST.index(row.status):
            row.status, row.culprit = record["status"], record["check"]
        for head, cells in cells_from(record).items():
            if cells and (len(self.cases) <= MOST_CASES):
                row.cells[head] += cells
        speedup: Any = record["metrics"].get("speedup")
        row.speedups += [speedup] if speedup else []

    def over_sweep(self, name: str) -> list[str]:
        own = [case[name] for case in self.cases.values() if name in case]
        counts = collections.Counter(
            s.verdict for s in sorted(own, key=lambda s: GRAVEST.index(s.status))
        )
        speedups, chosen = [x for s in own for x in s.speedups], sum(
            "choice" in s.cells for s in own
        )
        cells = {
            "case": f"{len(own):,} cases",
            "variant": name,
            "choice": f"in {chosen:,}" if chosen else "",
        }
        cells["verdict"] = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
        if speedups:
            cells["speed-up"] = f"{format_ratio(min(speedups))}x to {format_ratio(max(speedups))}x"
        return [cells.get(head, "") for head in HEADS]

    def rows(self) -> list[list[str]]:
        """With the heads first, and without empty columns. No rows for one variant and one check."""
        names = dict.fromkeys(name for case in self.cases.values() for name in case)
        if len(names) < 2 and len(self.checks) < 2:
            return []
        if len(self.cases) > MOST_CASES:
            rows = sorted(
                map(self.over_sweep, names), key=lambda row: bool(row[HEADS.index("speed-up")])
            )
        else:
            rows = []
            for title, case in self.cases.items():
                title = title.rpartition("on ")[0].strip() if len(self.devices) == 1 else title
                title = title if len(self.cases) > 1 else ""
                # The baseline may have no result of a proof, and so come late.
                order = sorted(case, key=lambda name: case[name].is_compared)
                rows += [[title, name, *case[name].row()] for name in order]
        kept = [index for index in range(len(HEADS)) if any(row[index] for row in rows)]
        return [[row[index] for index in kept] for row in [list(HEADS), *rows]]

    def notes(self) -> list[str]:
        notes = [PEAK_NOTE] if self.has_sizes and len(self.cases) <= MOST_CASES else []
        return notes + [f"choice: {choice}" for choice in self.choices if len(self.choices) == 1]

    def show(self) -> None:
        if rows := self.rows():
            print_rows(rows)
            for note in self.notes():
                print_prose(f"\n{note}")
            sys.stdout.flush()

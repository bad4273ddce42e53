"""The results of `stress`, with a row for each variant and a column for each part."""

from dataclasses import dataclass

from ..runtime.checks.stress.probes import PARTS
from ..runtime.core.results import Record
from ..runtime.script.report import format_pairs, matrix_cell, subject_of
from .reading import device_of, label_of, spec_of
from .side_by_side import Cell, Sides


@dataclass(frozen=True)
class Broken:
    label: str
    reason: str
    replay: str


def stress_matrix(records: list[Record]) -> Sides | None:
    rows: dict[tuple[str, ...], dict[str, Cell]] = {}
    for record in records:
        if record["check"] == "stress":
            key = (
                spec_of(record),
                format_pairs(record["case"]),
                device_of(record),
                subject_of(record),
            )
            cell = Cell(matrix_cell(record["status"], record["metrics"]), record["status"])
            rows.setdefault(key, {})[record["part"]] = cell
    parts = [part for part in PARTS if any(part in cells for cells in rows.values())]
    body = [
        [*map(Cell, key), *(cells.get(part, Cell("")) for part in parts)]
        for key, cells in rows.items()
    ]
    return Sides(["spec", "case", "device", "variant", *parts], body) if body else None


def counterexamples(records: list[Record]) -> list[Broken]:
    return [
        Broken(label_of(record), record["reason"] or "", str(record["metrics"]["replay"]))
        for record in records
        if "replay" in record["metrics"]
    ]

"""The results of compared environments, with a column for each."""

from dataclasses import dataclass

from ..runtime.core.results import Record
from ..runtime.script.report import format_pairs
from .reading import device_of, place_of, spec_of


@dataclass(frozen=True)
class Cell:
    text: str
    status: str = ""


@dataclass(frozen=True)
class Sides:
    head: list[str]
    rows: list[list[Cell]]


def cell_of(record: Record) -> Cell:
    told = [record["status"], record.get("summary")]
    return Cell(": ".join(filter(None, told)), record["status"])


def side_by_side(records: list[Record]) -> Sides | None:
    names: dict[str, None] = {}
    rows: dict[tuple[str, ...], dict[str, Cell]] = {}
    for record in records:
        if "environment" in record:
            first = record.get("against")
            check = f"{place_of(record)} against {first}" if first else place_of(record)
            key = (
                spec_of(record),
                format_pairs(record["case"]),
                device_of(record),
                record["variant"],
                check,
            )
            cells = rows.setdefault(key, {first: Cell("reference")} if first else {})
            cells[record["environment"]] = cell_of(record)
            names |= dict.fromkeys(cells)
    # The rows of one case stand together, whichever launch they came from.
    places = {key: n for n, key in enumerate(dict.fromkeys(key[:3] for key in rows))}
    body = [
        [*map(Cell, key), *(rows[key].get(name, Cell("")) for name in names)]
        for key in sorted(rows, key=lambda key: places[key[:3]])
    ]
    return Sides(["spec", "case", "device", "variant", "check", *names], body) if body else None

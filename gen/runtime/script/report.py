"""The printed report: Markdown tables that also read well as plain text."""

import sys
import textwrap
import time
from collections.abc import Mapping
from typing import Any

from ..core.results import Record, Result, Status
from ..core.scope import Scope

SIZES = {"peak_bytes": "peak", "weight_bytes": "weights", "resident_bytes": "resident"}


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.{3 if seconds < 999.5 else 6}g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def format_ratio(ratio: float) -> str:
    if ratio < 0.1:
        return f"{ratio:.3g}"
    return f"{ratio:.{(ratio < 2) + (ratio < 20) + (ratio < 200)}f}"


def format_bytes(size: int) -> str:
    power = sum(size >= 1000 * 1024**step for step in range(4))
    return f"{size / 1024**power:.3g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_value(value: float) -> str:
    """With enough digits to tell 0.99998 from 1."""
    nines = next((n for n in range(7, 0, -1) if abs(1 - value) < 10**-n), 0)
    return f"{value:.{nines + 3 - (nines > 0)}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_pairs(values: Scope) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def subject_of(record: Record) -> str:
    """The variant, and where environments are compared, which ones."""
    subject, here = record["variant"], record.get("environment")
    if here:
        subject += f" in {here}"
    if record.get("against", here) != here:
        subject += f" against {record['against']}"
    return subject


def show_warning(shown: set[str], message: Warning | str, *origin: object) -> None:
    """Once, and in one line, so that it does not bury the table."""
    if (line := textwrap.shorten(str(message), 140, placeholder=" ...")) not in shown:
        shown.add(line)
        show_progress("")
        print(f"warning: {line}", file=sys.stderr)


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text[:79]}", end="", file=sys.stderr, flush=True)


class Progress:
    """A count on a terminal's last line; in a log, a line now and then."""

    LOG_SECONDS = 20

    def __init__(self, title: str) -> None:
        self.title, self.count, self.logged = title, 0, time.monotonic()

    def advance(self) -> None:
        self.count += 1
        show_progress(text := f"{self.title} {self.count:,}")
        if not sys.stderr.isatty() and time.monotonic() > self.logged + self.LOG_SECONDS:
            print(text, file=sys.stderr, flush=True)
            self.logged = time.monotonic()


def matrix_cell(status: Status, metrics: Mapping[str, Any]) -> str:
    """A pass tells how many of its trials counted."""
    if status != Status.PASS or not metrics.keys() >= {"trials", "set_aside"}:
        return str(status)
    cell = f"{status} {metrics['trials'] - metrics['set_aside']}/{metrics['trials']}"
    return f"{cell}, cut short" if metrics.get("cut_short") else cell


def with_note(status: str, result: Result, notes: dict[str, int]) -> str:
    remark = "\n".join(filter(None, [result.reason, *result.files, *result.details]))
    return f"{status} [{notes.setdefault(remark, len(notes) + 1)}]" if remark else status


def table_lines(rows: list[list[str]]) -> list[str]:
    rows = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(row) for row in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]


def print_rows(rows: list[list[str]]) -> None:
    print("", *table_lines(rows), sep="\n")


def print_table(title: str, results: list[Result], matrix: list[Result]) -> None:
    """Those in `matrix` get a row for each variant, and a column for each part."""
    show_progress("")
    if not (every := results + matrix):
        return
    if {(r.status, r.reason) for r in every} == {(Status.SKIPPED, every[0].reason)}:
        print(f"\n{title}: all skipped, {every[0].reason}", flush=True)
        return
    ran = [result.settings for result in results or matrix if result.settings]
    common = dict(ran[0]) if ran else {}
    common = {k: v for k, v in common.items() if all(other.get(k) == v for other in ran)}
    print(f"\n{title}" + (f" ({format_pairs(common)})" if common else ""))
    rows = [["variant", "in", "check", "status", "result", "settings"]]
    notes: dict[str, int] = {}
    for result in results:
        own = format_pairs({k: v for k, v in result.settings.items() if k not in common})
        where = "/".join(dict.fromkeys([result.check, result.part]))
        status = with_note(str(result.status), result, notes)
        rows.append([result.variant, result.environment, where, status, result.summary, own])
    if results:
        print_rows(rows)
    if matrix:
        cells = {
            (r.variant, r.part): with_note(matrix_cell(r.status, r.metrics), r, notes)
            for r in matrix
        }
        names, parts = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
        body = [[name, *(cells.get((name, part), "") for part in parts)] for name in names]
        print_rows([[matrix[0].check, *parts], *body])
    for remark, number in notes.items():
        print(f"\n[{number}] {textwrap.indent(remark, '    ').lstrip()}")
    sys.stdout.flush()

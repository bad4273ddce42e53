"""The printed report: Markdown tables that also read well as plain text."""

import itertools
import os
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Mapping
from typing import Any

from ..core.account import place_name
from ..core.results import Record, Result, Status
from ..core.scope import Scope

SIZES = {"peak_bytes": "peak", "weight_bytes": "weights", "resident_bytes": "resident"}
UNBROKEN = r"(?<=,) (?=[^[]*])|(?<=\d) (?=[mun]?s\b|[KMG]iB)"  # In an interval, before a unit.
LOG_WIDTH = 100  # Where the output is no terminal, and COLUMNS is not set.
NARROWEST = 12  # A column is wrapped to less only when no other can give way.
LONGEST_WORD = 24  # That is never broken. A table of many columns may then be too wide.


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


def screen_width() -> int:
    return shutil.get_terminal_size((LOG_WIDTH, 0)).columns


def print_prose(text: str, is_always_wrapped: bool = False) -> None:
    """In a log its lines stay whole, for grep. So does a command, which is there to be copied."""
    is_wrapped = is_always_wrapped or sys.stdout.isatty() or "COLUMNS" in os.environ
    for line in text.split("\n"):
        if is_wrapped and not line.lstrip().startswith("replay: "):
            line = textwrap.fill(
                line, screen_width(), subsequent_indent="    ", break_on_hyphens=False
            )
        print(line, flush=True)


def wrapped_cell(cell: str, width: int) -> list[str]:
    """Between its phrases where that will do."""
    lines: list[str] = []
    for phrase in re.split("(?<=,) ", cell):
        if lines and len(lines[-1]) + len(phrase) < width:
            lines[-1] += f" {phrase}"
        else:
            words = (k.replace("\0", " ") if len(k) > width else k for k in phrase.split(" "))
            lines += textwrap.wrap(" ".join(words), width, break_on_hyphens=False)
    return lines or [""]


def fitted_widths(columns: list[tuple[str, ...]]) -> list[int]:
    """The widest give way, and those of whole words only when no other can."""
    widths = [max(map(len, column)) for column in columns]
    words = [max(len(word) for cell in column for word in cell.split()) for column in columns]
    pieces = [max(map(len, re.split("[ \0]", " ".join(column)))) for column in columns]
    room = screen_width() - 3 * len(columns) - 1
    for floors in (
        [max(NARROWEST, n) for n in words],
        words,
        [min(n, LONGEST_WORD) for n in words],
        [min(n, LONGEST_WORD) for n in pieces],  # An interval too, after its comma.
    ):
        while sum(widths) > room and (loose := [k for k, n in enumerate(widths) if n > floors[k]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def table_lines(rows: list[list[str]]) -> list[str]:
    rows = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    rows = [[re.sub(UNBROKEN, "\0", cell) for cell in row] for row in rows]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    cells = [
        [wrapped_cell(cell, width) for cell in column]
        for column, width in zip(columns, fitted_widths(columns), strict=True)
    ]
    widths = [max(len(line) for cell in column for line in cell) for column in cells]
    head, *body = (
        list(itertools.zip_longest(*row, fillvalue="")) for row in zip(*cells, strict=True)
    )
    lines = [*head, ["-" * width for width in widths], *itertools.chain(*body)]
    joined = (" | ".join(map(str.ljust, line, widths)) for line in lines)
    return ["| " + line.replace("\0", " ") + " |" for line in joined]


def print_rows(rows: list[list[str]]) -> None:
    print("", *table_lines(rows), sep="\n")


def print_table(title: str, every: list[Result]) -> None:
    show_progress("")
    if not every:
        return
    results = [result for result in every if not result.matrix]
    if {(r.status, r.reason) for r in every} == {(Status.SKIPPED, every[0].reason)}:
        print_prose(f"\n{title}: all skipped, {every[0].reason}")
        return
    ran = [result.settings for result in results or every if result.settings]
    common = dict(ran[0]) if ran else {}
    common = {k: v for k, v in common.items() if all(other.get(k) == v for other in ran)}
    print_prose(f"\n{title}" + (f" ({format_pairs(common)})" if common else ""))
    rows = [["variant", "in", "check", "status", "result", "settings"]]
    notes: dict[str, int] = {}
    for result in results:
        own = format_pairs({k: v for k, v in result.settings.items() if k not in common})
        where = place_name(result.check, result.part)
        status = with_note(str(result.status), result, notes)
        rows.append([result.variant, result.environment, where, status, result.summary, own])
    if results:
        print_rows(rows)
    for check in dict.fromkeys(result.check for result in every if result.matrix):
        cells = {
            (r.variant, r.part): with_note(matrix_cell(r.status, r.metrics), r, notes)
            for r in every
            if r.check == check
        }
        names, parts = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
        body = [[name, *(cells.get((name, part), "") for part in parts)] for name in names]
        print_rows([[check, *parts], *body])
    for remark, number in notes.items():
        print_prose(f"\n[{number}] {textwrap.indent(remark, '    ').lstrip()}")
    sys.stdout.flush()

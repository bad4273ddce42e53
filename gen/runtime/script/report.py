"""The printed report: Markdown tables that also read well as plain text."""

import sys
import textwrap

from ..core.results import Record, Result, Status
from ..core.scope import Scope


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.{3 if seconds < 999.5 else 6}g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def format_ratio(ratio: float) -> str:
    if ratio < 0.1:
        return f"{ratio:.3g}"
    return f"{ratio:.{(ratio < 2) + (ratio < 20) + (ratio < 200)}f}"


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


def print_table(title: str, results: list[Result]) -> None:
    show_progress("")
    if not results:
        return
    if {(r.status, r.reason) for r in results} == {(Status.SKIPPED, results[0].reason)}:
        print(f"\n{title}: all skipped, {results[0].reason}", flush=True)
        return
    ran = [result.settings for result in results if result.settings]
    common = dict(ran[0]) if ran else {}
    common = {k: v for k, v in common.items() if all(other.get(k) == v for other in ran)}
    rows = [["variant", "in", "check", "status", "result", "settings"]]
    notes: dict[str, int] = {}
    for result in results:
        status, remarks = str(result.status), [result.reason, *result.files, *result.details]
        if remark := "\n".join(filter(None, remarks)):
            status += f" [{notes.setdefault(remark, len(notes) + 1)}]"
        own = format_pairs({k: v for k, v in result.settings.items() if k not in common})
        where = "/".join(dict.fromkeys([result.check, result.part]))
        row = [result.variant, result.environment, where, status, result.summary, own]
        rows.append([" ".join(cell.replace("|", "\\|").split()) for cell in row])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(row) for row in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    print(f"\n{title}" + (f" ({format_pairs(common)})" if common else ""), end="\n\n")
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |")
    for remark, number in notes.items():
        print(f"\n[{number}] {textwrap.indent(remark, '    ').lstrip()}")
    sys.stdout.flush()

"""Results as one short table, for a terminal, a notebook or a failed test."""

import html
import textwrap
from dataclasses import dataclass

from ..runtime.core.results import Record, Status
from ..runtime.script.report import table_lines
from .exports import COLUMNS, cells_of, failures_first
from .reading import Results, explanation_of

MOST_ROWS = 100
COLOURS = {Status.FAIL: "#d1242f", Status.ERROR: "#d1242f", Status.INCONCLUSIVE: "#9a6700"}


@dataclass
class Listing:
    records: list[Record]
    ending: str = ""

    @classmethod
    def of(cls, run: Results, shows_passes: bool = True) -> "Listing":
        records, ending = run.with_its_end().records, run.conclusion.line
        if not shows_passes:
            records = [r for r in records if r["status"] != Status.PASS or explanation_of(r)]
        if (more := len(records) - MOST_ROWS) > 0:
            records, ending = (
                failures_first(records)[:MOST_ROWS],
                f"... and {more:,} more\n{ending}",
            )
        return cls(records, ending)

    def laid_out(self) -> tuple[list[list[str]], list[str]]:
        """The rows, heads first, and the notes that they point to."""
        notes: dict[str, int] = {}
        rows = []
        for record in self.records:
            *cells, status, result, reason = cells_of(record)
            if remark := "\n".join(filter(None, [reason, *explanation_of(record)])):
                status = f"{status} [{notes.setdefault(remark, len(notes) + 1)}]"
            rows.append([*cells, str(status), result])
        heads = COLUMNS[:-1]
        # What all results share tells none apart.
        kept = [
            index
            for index, head in enumerate(heads)
            if len({row[index] for row in rows}) > 1
            or (head not in ("spec", "device") and any(row[index] for row in rows))
        ]
        told = [f"[{n}] {textwrap.indent(remark, '    ').lstrip()}" for remark, n in notes.items()]
        return [[row[index] for index in kept] for row in [heads, *rows]], told

    def text(self) -> str:
        rows, notes = self.laid_out()
        table = "\n".join(table_lines(rows)) if self.records else ""
        return "\n\n".join(filter(None, [table, *notes, self.ending]))

    def html(self) -> str:
        def row(tag: str, cells: list[str], colour: str | None = None) -> str:
            style = "text-align: left" + (f"; color: {colour}" if colour else "")
            shown = (f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{''.join(shown)}</tr>"

        (heads, *rows), notes = self.laid_out()
        colours = (COLOURS.get(record["status"]) for record in self.records)
        body = "".join(row("td", *pair) for pair in zip(rows, colours, strict=True))
        below = html.escape("\n\n".join([*notes, self.ending]))
        # The classes keep MathJax from reading a user's dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><thead>{row("th", heads)}</thead>'
            f'<tbody>{body}</tbody></table><pre style="white-space: pre-wrap">{below}</pre></div>'
        )

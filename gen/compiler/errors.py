"""Mistakes in a spec, and how they are shown."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import Fault

SNIPPET_WIDTH = 120


@dataclass(frozen=True)
class Source:
    path: Path
    text: str

    def lines(self) -> list[str]:
        """Split where YAML counts a new line."""
        return re.split("\r\n|[\n\r\x85\u2028\u2029]", self.text)


@dataclass(frozen=True)
class Problem:
    source: Source
    line: int  # From 0, like the column.
    column: int
    message: str
    help: str | None = None

    def render(self) -> str:
        lines = self.source.lines()
        text = lines[self.line] if self.line < len(lines) else ""
        start = max(0, self.column - SNIPPET_WIDTH + 20)
        shown = "".join(c if c.isprintable() else " " for c in text[start:][:SNIPPET_WIDTH])
        before = shown[: self.column - start]
        width = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in before)
        told = [
            f"{self.source.path}:{self.line + 1}:{self.column + 1}: {self.message}",
            f"    {shown}".rstrip(),
            f"    {' ' * width}^",
        ]
        if self.help:
            told.append(f"help: {self.help}")
        return "\n".join(told)


class SpecError(Fault):
    MOST_SHOWN = 100

    def __init__(self, problems: Iterable[Problem]) -> None:
        unique = dict.fromkeys(problems)
        self.problems = sorted(unique, key=lambda p: (p.source.path, p.line, p.column))

    def __str__(self) -> str:
        shown = [problem.render() for problem in self.problems[: self.MOST_SHOWN]]
        if more := len(self.problems) - len(shown):
            shown.append(f"... and {more} more")
        return "\n\n".join(shown)


def nearest(word: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    found = difflib.get_close_matches(str(word)[:80].lower(), map(str, known), 1, cutoff)
    return found[0] if found else None


def did_you_mean(word: object, known: Iterable[str]) -> str:
    choices = list(known)
    if match := nearest(word, choices):
        return f"did you mean `{match}`?"
    return f"choose from {', '.join(choices)}"

"""Printing, with colour on a terminal. Users' text is never read as markup."""

from rich.console import Console
from rich.text import Text

DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def say(text: str | Text, stderr: bool = False) -> None:
    text = Text(text) if isinstance(text, str) else text
    Console(stderr=stderr, soft_wrap=True).print(text)


def complain(error: object) -> None:
    text = Text(str(error).encode(errors="backslashreplace").decode())
    text.highlight_regex(r"(?m)^\S.*?:\d+:\d+:", "bold")
    text.highlight_regex(r"(?m)^ +\^$", "bold red")
    text.highlight_regex(r"(?m)^help:", "bold cyan")
    say(text, stderr=True)


def show_diff(lines: list[str]) -> None:
    if lines:
        say(Text("\n").join(Text(line, DIFF_STYLES.get(line[:1], "")) for line in lines))

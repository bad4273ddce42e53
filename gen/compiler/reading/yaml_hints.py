"""Advice for the slips that Python inside YAML invites."""

import re

QUOTE_HELP = "quote the expression, as in '...', or put it on the next line after `|`"
MAX_LEVELS = 100
TOO_DEEP = f"the spec is nested more than {MAX_LEVELS} levels deep"
ENTRY = re.compile(r"\s*(?:- +)*(?:[\w.\-]+: +)?(?P<value>.*)")


def has_open_bracket(text: str) -> bool:
    return text.count("(") > text.count(")")


def find_fence(lines: list[str], wrong: int) -> int | None:
    """An indented one may be part of a description, unless YAML stumbled over it."""
    for number, line in enumerate(lines):
        if (line.lstrip() if number == wrong else line).startswith(("```", "~~~")):
            return number
    return None


def advise(lines: list[str], problem: str, column: int, *numbers: int) -> tuple[str, str | None]:
    """The message and help for a YAML syntax error, from the lines that it points at."""
    near = [lines[number] for number in numbers if number < len(lines)]
    if "tab" in problem or any(re.match(r" *\t|\s*-\t", line) for line in near[:1]):
        return "tabs cannot indent YAML", "replace the tabs with spaces"
    if "nesting depth" in problem:
        return TOO_DEEP, None
    message = f"invalid YAML: {problem}"
    if any("\xa0" in line for line in lines[max(0, min(numbers) - 1) : max(numbers) + 1]):
        return (
            message,
            "this line or one above holds a no-break space; replace it with a plain one",
        )
    starts_line = bool(near) and column == len(near[0]) - len(near[0].lstrip())
    for line in [] if starts_line and "','" not in problem else near:
        match = ENTRY.match(line)
        value = match["value"] if match else ""
        if "mapping values" in problem and ": " in value + " ":
            return message, f"`: ` starts a mapping in YAML; {QUOTE_HELP}"
        if value[:1] in tuple("[{'\"*&!@`%"):
            return message, f"YAML reads a leading {value[0]} as its own; {QUOTE_HELP}"
    return message, "check the indentation, and that each key ends in `: `"

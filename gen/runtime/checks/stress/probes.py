"""A probe: how one trial departs from the spec's own case, as data and as text. Needs no torch."""

import json
from typing import Any, NamedTuple

from ...core.errors import Refusal
from ...core.scope import Scope
from ...script.report import format_pairs

BOUNDS = "bounds"
PARTS = ("values", "sizes", "layouts", "weights", "calls", BOUNDS)
PARAM = ""  # The kind of a change that sets a param.
WORDS = {
    "scaled": "{} scaled by {:g}",
    "shifted": "{} shifted by {:g}",
    "shifted_rows": "the rows of {} shifted apart by about {:g}",
    "uneven": "the elements of {} scaled up and down by up to {:g}",
    "uneven_rows": "the rows of {} scaled up and down by up to {:g}",
    "outlier": "one element of {} set to {:g}",
    "rounded": "{} rounded to steps of {:g}",
    "positive": "{} made positive",
    "negative": "{} made negative",
    "zeroed": "{} all zeros",
    "half_zeros": "half of {} zeros",
    "zero_row": "the first row of {} zeros",
    "constant_rows": "each row of {} constant",
    "equal_rows": "all rows of {} equal",
    "duplicated": "duplicates in {}",
    "ascending": "each row of {} sorted",
    "patterned": "{} set to one pattern",
    "at_lowest": "{} at the lowest of its range",
    "at_highest": "{} at the highest of its range",
    "at_ends": "{} at the ends of its range",
    "transposed": "{} transposed in memory",
    "permuted": "{} with its second dimension last in memory",
    "padded": "{} sliced from wider rows",
    "stepped": "{} sliced with a step of 2",
    "offset": "{} at an offset in its storage",
    "displaced": "{} in the second half of its storage",
    "expanded": "{} expanded from its first row",
    "strided": "a transposed {} from above",
    "shaken": "the constant {} shaken",
    "signed": "the constant {} shaken, some to negative values",
    "small": "the constant {} shaken and made small",
    "only": "of those only {1}",
    "redrawn": "other {}",
    "refilled": "new values in the tensors of an earlier call",
    "kept": "its result kept through {1} later call(s)",
    "after_others": "{1} earlier call(s) on other values",
    "after_itself": "{1} earlier call(s) on the same values",
    "repeated": "each of {1} calls in a row",
    "after_sizes": "earlier calls at {1}",
    "number": "another draw",
}


class Change(NamedTuple):
    target: str
    kind: str
    amount: Any = None


Probe = tuple[Change, ...]


def params_of(probe: Probe) -> Scope:
    return {change.target: change.amount for change in probe if change.kind == PARAM}


def amounts_of(probe: Probe) -> Scope:
    """By kind."""
    return {change.kind: change.amount for change in probe}


def as_changes(params: Scope) -> Probe:
    return tuple(Change(name, PARAM, value) for name, value in params.items())


def spell_probe(probe: Probe) -> str:
    """As --replay takes it."""

    def word(target: str, kind: str, amount: Any) -> str:
        value = json.dumps(amount, separators=(",", ":")).replace(" ", "\\u0020")
        if kind == PARAM:
            return f"{target}={value}"
        return f"{target}:{kind}" if amount is None else f"{target}:{kind}={value}"

    return " ".join(word(*change) for change in probe)


def trial_of(probe: Probe) -> str:
    """What a supervisor puts a crash down to."""
    return f"probe {spell_probe(probe)}"


def read_replay(text: str) -> tuple[str, Probe]:
    """The part, and its probe."""
    part, *words = text.split() or [""]
    if part not in PARTS:
        raise Refusal(f"--replay starts with one of {', '.join(PARTS)}, not {part!r}")
    changes = []
    for word in words:
        head, _, value = word.partition("=")
        target, _, kind = head.partition(":")
        try:
            changes.append(change := Change(target, kind, json.loads(value) if value else None))
            describe_changes((change,))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Refusal(f"--replay cannot read {word!r}") from None
    return part, tuple(changes)


def describe_changes(probe: Probe) -> list[str]:
    """Inputs that were changed alike are named together."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in probe:
        groups.setdefault((change.kind or change.target, repr(change.amount)), []).append(change)
    found = []
    for group in groups.values():
        target, kind, amount = group[0]
        if kind == "after_sizes":
            amount = " then ".join(map(format_pairs, amount))
        elif kind == "only":
            amount = ", ".join(amount)
        names = " and ".join(change.target for change in group)
        found.append(f"{target}={amount}" if kind == PARAM else WORDS[kind].format(names, amount))
    return found

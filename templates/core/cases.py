"""From params, sweep and overrides to the list of cases."""

import itertools
import json
import math
from typing import Any

from .scope import Refusal, Table

MAX_CASES = 100_000


def read_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def expand_cases(params: Table, sweep: list[Table], overrides: Table) -> list[Table]:
    grids = [grid | overrides for grid in sweep or [{}]]
    if sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_CASES:
        raise Refusal(f"the sweep has more than {MAX_CASES:,} cases")
    cases: dict[str, Table] = {}
    for grid in grids:
        for values in itertools.product(*grid.values()):
            case = params | dict(zip(grid, values, strict=True))
            cases.setdefault(repr(sorted(case.items())), case)
    return list(cases.values())


def case_matches(number: int, case: Table, filters: list[str]) -> bool:
    """Filters on one name, or on the number, are alternatives; all names must hold."""
    held: dict[str, bool] = {}
    for text in filters:
        name, _, value = text.partition("=") if "=" in text else ("", "", text)
        actual = [case[name]] if name in case else [] if name else [number]
        held[name] = held.get(name, False) or read_value(value) in actual
    return all(held.values())

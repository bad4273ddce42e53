"""From params, sweep and overrides to the values of each case. Needs no torch."""

import itertools
import json
import math
from collections.abc import Sequence

from .errors import Refusal
from .scope import Scope

MAX_CASES = 100_000


def read_value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def expand_cases(params: Scope, sweep: Sequence[Scope], overrides: Scope) -> list[Scope]:
    grids = [grid | overrides for grid in sweep or [{}]]
    if sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_CASES:
        raise Refusal(f"the sweep has more than {MAX_CASES:,} cases")
    cases: dict[str, Scope] = {}
    for grid in grids:
        for values in itertools.product(*grid.values()):
            case = params | dict(zip(grid, values, strict=True))
            cases.setdefault(repr(sorted(case.items())), case)
    return list(cases.values())


def case_matches(number: int, case: Scope, filters: Sequence[str]) -> bool:
    """Filters on one name, or on the number, are alternatives; all names must hold."""
    held: dict[str, bool] = {}
    known = case | {"": number}
    for text in filters:
        name, _, value = text.partition("=") if "=" in text else ("", "", text)
        is_met = name in known and read_value(value) in [known[name]]
        held[name] = held.get(name, False) or is_met
    return all(held.values())


def idle_filters(sweeps: Sequence[list[Scope]], filters: Sequence[str]) -> list[str]:
    """Those that fit no case of any sweep, and would be lost among their alternatives."""
    cases = [pair for sweep in sweeps for pair in enumerate(sweep)]
    idle = (text for text in filters if not any(case_matches(*pair, [text]) for pair in cases))
    return [f"no case fits --case {text}" for text in idle]

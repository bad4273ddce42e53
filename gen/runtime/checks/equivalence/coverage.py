"""How much of the data equivalence takes, and what its trials covered together."""

import contextlib
import itertools
import sys

from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.results import Coverage
from .sides import Sides

MOST_ITEMS = 64  # By default.


def items_among(lineup: Lineup, trials: int) -> int:
    """How many of the data's so many trials take."""
    items = itertools.islice(lineup.case.draws(1), trials if lineup.scenario.data else 0)
    return sum(1 for _ in items)


def joined_coverage(part: str, by_mode: list[list[Coverage]], sides: Sides) -> Coverage:
    count = max(sum(one.trials for one in trials) for trials in by_mode)
    found = Coverage.joined([one for trials in by_mode for one in trials], count)
    found.items = items_among(sides.lineup, count)
    found.phases = found.phases or ["backward" if part == "gradients" else "forward"]
    return found


def is_all_data_taken(sides: Sides) -> bool:
    """Whether another check goes through every item, so that the spec can afford that."""
    checks = sides.lineup.session.chosen(sides.lineup.scenario.checks)
    return any(check.takes_all_items for check in checks)


def usual_trials(sides: Sides) -> int:
    """Second inputs expose a cached result."""
    items = items_among(sides.lineup, sys.maxsize if is_all_data_taken(sides) else MOST_ITEMS)
    return max(1 if sides.lineup.scenario.trains else 2, items)


def leaves_items(sides: Sides, covered: Coverage) -> bool:
    if covered.items != MOST_ITEMS:
        return False
    with contextlib.suppress(*FAILURES):  # An item that cannot be read is left too.
        return items_among(sides.lineup, MOST_ITEMS + 1) > MOST_ITEMS
    return True

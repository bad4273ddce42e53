"""What a side starts from, beside its weights' values. Sharing must not hide a change in it."""

import itertools
import sys

import torch

from ..checks.equivalence.coverage import MOST_ITEMS
from ..core.draw import SHARED_SCOPE
from ..core.lineup import Lineup
from ..core.side import stays_in_peer
from .store import Difference, Store


def store_of(lineup: Lineup) -> Store:
    store: Store = vars(lineup.session.supervisor)["store"]
    return store


@stays_in_peer
def differences_on(lineup: Lineup, name: str) -> list[Difference]:
    return [found for found in store_of(lineup).differences if found.owner in ("", name)]


@stays_in_peer
def drawn_names_on(lineup: Lineup, name: str) -> list[str]:
    return store_of(lineup).drawn_names()


@stays_in_peer
def items_on(lineup: Lineup, name: str, takes_all: bool) -> int:
    """As far as the checks go."""
    case, data = lineup.case, lineup.scenario.data
    items = data.items(case.seed, case.params, SHARED_SCOPE | case.draw().values) if data else ()
    return sum(1 for _ in itertools.islice(items, sys.maxsize if takes_all else MOST_ITEMS + 1))


@stays_in_peer
def modes_on(lineup: Lineup, name: str) -> dict[str, bool]:
    """Whether each weight's module trains as it was built, which the `mode` setting overrides."""
    model = lineup.case.draw().model
    return {
        f"{path}.{key}".lstrip("."): module.training
        for path, module in (model.named_modules() if isinstance(model, torch.nn.Module) else ())
        for key in (*module._parameters, *module._buffers)
    }

"""Where a variant runs. A check sends it errands, and need not know where that is."""

from collections.abc import Callable
from typing import Any, TypeVar

Answer = TypeVar("Answer")


class Remake:
    """How another process makes its own of a draw or a case, which cannot be sent."""

    def __init__(self, make: Callable[..., Any], *args: object) -> None:
        self.make, self.args = make, args


def noting(made: Answer, make: Callable[..., Any], *args: object) -> Answer:
    """Not in a field, or `replace` would pass it on to what is made otherwise."""
    vars(made).setdefault("remake", Remake(make, *args))
    return made


def remade(make: Callable[..., Answer], *args: object) -> Answer:
    return noting(make(*args), make, *args)


def call_held(
    lineup: Any, name: str, held: object, method: Callable[..., Any], *args: object
) -> Any:
    """An errand for what `hold` gave."""
    return method(held, *args)


class Side:
    """This one is the process itself."""

    title = "the baseline"  # How messages name it, where it is the first.
    stand_in = ""  # The variant here whose settings it has, if it is not that one.
    is_here = True
    is_live = True  # Whether it can run anything, and be timed.
    has_our_code = True  # Whether its stand-in does just what it does.
    wants_all = False  # Whether to ask it for all that a judge might need, as for a recording.
    draws_otherwise = False  # Whether its generator gives other numbers than the first side's.
    void: tuple[str, ...] = ()  # The options of checks that do not speak of it.

    def visit(self, errand: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Answer:
        return errand(lineup, name, *args)

    def hold(self, make: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Answer:
        return make(lineup, name, *args)

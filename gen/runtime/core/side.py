"""Where a variant runs. A check sends it errands, and need not know where that is."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

Answer = TypeVar("Answer")
Errand = TypeVar("Errand", bound=Callable[..., Any])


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


def stays_in_peer(errand: Errand) -> Errand:
    """It speaks of the process that it is sent to, and not of the ranks that this one may lead."""
    vars(errand)["stays"] = True
    return errand


@stays_in_peer
def call_held(
    lineup: Any, name: str, held: object, method: Callable[..., Any], *args: object
) -> Any:
    """An errand for what `hold` gave."""
    return method(held, *args)


class Share:
    """How much of a variant's work its process does. This one does all of it."""

    is_part = False
    has_output = True

    def names(self) -> dict[str, Any]:
        """For the variant's expressions."""
        return {}

    def dealt(self, prepared: Any) -> Any:
        """Its part of the draw."""
        return prepared.draw

    def whole(self, prepared: Any, output: Any) -> Any:
        return output

    def whole_loss(self, prepared: Any, loss: Any) -> Any:
        return loss

    def idle_loss(self, output: object) -> Any:
        """Where it has no output that counts."""
        raise NotImplementedError

    def settle(self, prepared: Any) -> None:
        """Before its weights are read."""

    def among(self, value: Answer) -> list[Answer]:
        """Each process's. All must come here, so they must agree on what decides their steps."""
        return [value]

    def as_one(self) -> contextlib.AbstractContextManager[None]:
        """Inside, all processes get the same output, and so can make one search in step."""
        return contextlib.nullcontext()

    def timed(self, measure: Callable[[], float]) -> float:
        return measure()


class Side:
    """This one is the process itself."""

    title = "the baseline"  # How messages name it, where it is the first.
    stand_in = ""  # The variant here whose settings it has, if it is not that one.
    is_here = is_one_process = True
    share = Share()
    chance = "the environment"  # With which its random numbers may differ from the baseline's.
    is_live = True  # Whether it can run anything, and be timed.
    has_our_code = True  # Whether its stand-in does just what it does.
    wants_all = False  # Whether to ask it for all that a judge might need, as for a recording.
    draws_otherwise = False  # Whether its generator gives other numbers than the first side's.
    void: tuple[str, ...] = ()  # The options of checks that do not speak of it.

    def start(self, session: Any) -> None:
        """Before any work has run."""

    def stop(self, code: int) -> None:
        """With the run's exit code."""

    def join(self, member: Any, local: int, device: str) -> None:
        """In a rank's process, once its group is up."""

    def prepare(self, name: str, variant: Any, *args: Any) -> Any:
        return variant.make_prepared(name, *args)

    def doubt(self) -> str:
        """Why its agreement so far does not show what it was meant to."""
        return ""

    def caveat(self, device: str) -> str:
        """On its times."""
        return ""

    def departure(self, lineup: Any, name: str, draw: Any, part: str, wrong: Any) -> list[Any]:
        """The places at which it goes wrong, if it is not in one process. `wrong()` gives paths."""
        raise NotImplementedError

    def visit(self, errand: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Answer:
        return errand(lineup, name, *args)

    def hold(self, make: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Answer:
        return make(lineup, name, *args)

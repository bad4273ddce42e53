"""Where `specgen run` listens in. Alone, a script has this silent one."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

Drawn = TypeVar("Drawn")


class Supervisor:
    def __init__(self) -> None:
        self.lost: dict[str, str] = {}  # Why each type of device can run nothing more.
        self.trial = ""  # The input that is being tried, where a check tries many.

    @contextlib.contextmanager
    def trying(self, trial: str) -> Iterator[None]:
        """A crash inside is put down to this input, and not to the variant."""
        self.trial = trial
        try:
            yield
        finally:
            self.trial = ""

    def lose(self, variant: str, device: str, error: str) -> None:
        hint = "`specgen run` would go on in a new process"
        self.lost.setdefault(device, f"{variant} left {device} unusable; {hint}")

    def enter(self, variant: str | None) -> None:
        """Before a variant's code runs, or with None what all share. It may refuse."""

    def share(self, key: object, drawn: Drawn) -> Drawn:
        """Where environments are compared, all get the numbers that the first drew."""
        return drawn

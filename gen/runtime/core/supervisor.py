"""Where `specgen run` listens in. Alone, a script has this silent one."""

from typing import TypeVar

Drawn = TypeVar("Drawn")


class Supervisor:
    def enter(self, variant: str | None) -> None:
        """Before a variant's code runs, or with None what all share. It may refuse."""

    def share(self, key: object, drawn: Drawn) -> Drawn:
        """Where environments are compared, all get the numbers that the first drew."""
        return drawn

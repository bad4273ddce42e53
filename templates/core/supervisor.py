"""Where `specgen run` listens in. Alone, a script has this silent one."""

from typing import Any

from .scope import Table


class Supervisor:
    is_present = False

    def choose(self, session: Any, environment: Table, cases: list[Any]) -> list[Any]:
        return cases

    def begin(self, lineup: Any, check: str | None) -> None:
        """Before each check of a case, and with None after the last."""

    def enter(self, variant: str | None) -> str | None:
        """Before a variant's code runs, or with None what all share. Gives why it must not."""
        return None

    def add(self, record: Table) -> None:
        """Each finished result."""

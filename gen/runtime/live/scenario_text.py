"""Running a script's upper half on the harness as a package. Importing it needs no torch."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from ..core.scope import Scope

if TYPE_CHECKING:
    from ..core.scenario import Scenario


@dataclass(frozen=True)
class ScenarioText:
    text: str
    entry: str  # The function that gives the Scenario.
    needs: dict[str, tuple[str, str]]  # Its name for each of the harness's, and which.

    def evaluate(self, namespace: Scope) -> "Scenario":
        for name, (home, symbol) in self.needs.items():
            namespace[name] = getattr(import_module(f"specgen.runtime.{home}"), symbol)
        exec(compile(self.text, namespace["__file__"], "exec"), namespace)
        scenario: Scenario = namespace[self.entry]()
        return scenario

"""One way to start one script."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .environments import Environment


@dataclass(frozen=True)
class Launch:
    spec: str
    script: Path  # Where it seems to be.
    source: str  # What runs, even if the file is rebuilt meanwhile.
    args: list[str]
    variants: list[str]
    checks: list[str]  # Each of these must have a pass.
    environment: Environment = Environment()
    compared: tuple[Environment, ...] = ()  # All, its own first, if it compares them.
    restarts: int = 0

    @property
    def labels(self) -> dict[str, Any]:
        """What each of its results gets."""
        labels = {"spec": self.spec}
        if name := self.environment.name:
            labels["against" if self.compared else "environment"] = name
        return labels

    @property
    def title(self) -> str:
        name = self.environment.name
        if others := [other.name for other in self.compared[1:]]:
            return f"{self.spec}, {' and '.join(others)} against {name}"
        return self.spec + f" in {name}" * bool(name)

    def made(self, record: dict[str, Any]) -> bool:
        is_across = "against" in record
        return (
            is_across == bool(self.compared) and self.labels.items() <= record.items()
        )

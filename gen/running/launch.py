"""One way to start one script."""

from dataclasses import dataclass, field
from pathlib import Path

from ..commits.scripts import CommitScript
from ..runtime.across.terms import Terms
from ..runtime.core.results import Record
from ..runtime.live.scenario_text import ScenarioText
from .environments import Environment


@dataclass(frozen=True)
class Launch:
    spec: str
    script: Path  # Where it seems to be.
    scenario: ScenarioText  # What runs, even if the file is rebuilt meanwhile.
    args: list[str]
    variants: list[str]
    environment: Environment = Environment()
    compared: tuple[Environment, ...] = ()  # All, its own last, if it compares them.
    terms: Terms = Terms()
    # Of the environments that have a commit's own, by name.
    own_scripts: dict[str, CommitScript] = field(default_factory=dict)
    leaves_no_trace: bool = False
    wants_facts: bool = False  # For a repro.
    rehearses: bool = False  # Whether it only calls each variant once.
    captures: str = ""  # By what, if it is to profile the baseline in place of the checks.

    @property
    def labels(self) -> Record:
        """What each of its results gets."""
        labels = Record(spec=self.spec)
        if self.compared:
            labels["against"] = self.compared[0].name
        elif self.environment.name:
            labels["environment"] = self.environment.name
        return labels

    @property
    def title(self) -> str:
        name = self.environment.name
        if others := [other.name for other in self.compared[1:]]:
            return f"{self.spec}, {' and '.join(others)} against {self.compared[0].name}"
        return f"{self.spec} in {name}" if name else self.spec

    def made(self, record: Record) -> bool:
        is_across = "against" in record
        return is_across == bool(self.compared) and self.labels.items() <= record.items()

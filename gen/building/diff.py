"""What `build --check` shows: each scenario's diff, and each harness change once."""

import difflib
from dataclasses import dataclass, field

from ..compiler.emitting.link import SHARED_FILE
from ..compiler.emitting.render import MARKER


def halves(script: str) -> tuple[list[str], list[str]]:
    scenario, marker, harness = script.rpartition(f"\n{MARKER}\n")
    return (scenario.split("\n"), harness.split("\n")) if marker else (script.split("\n"), [])


@dataclass
class Differences:
    scenarios: list[str] = field(default_factory=list)
    harness: dict[tuple[str, ...], list[str]] = field(default_factory=dict)
    harness_scripts: list[str] = field(default_factory=list)

    def add(self, name: str, old: str, new: str) -> None:
        if name.endswith(SHARED_FILE):
            old, new = (f"\n{MARKER}\n{text}" for text in (old, new))
        (old_scenario, old_harness), (new_scenario, new_harness) = halves(old), halves(new)
        self.scenarios += difflib.unified_diff(
            old_scenario, new_scenario, name, f"{name} (rebuilt)", lineterm=""
        )
        hunks: list[list[str]] = []
        for line in list(difflib.unified_diff(old_harness, new_harness, lineterm="", n=1))[2:]:
            if line.startswith("@@"):
                hunks.append([])
            else:
                hunks[-1].append(line)
        # Scripts hold different fragments, so only the changed lines identify a change.
        for hunk in hunks:
            self.harness.setdefault(tuple(line for line in hunk if line[0] != " "), hunk)
        if hunks:
            self.harness_scripts.append(name)

    def lines(self) -> list[str]:
        found = list(self.scenarios)
        if self.harness:
            found.append(f"--- the harness, in {len(self.harness_scripts)} file(s)")
            found += [line for hunk in self.harness.values() for line in ("@@", *hunk)]
        return found

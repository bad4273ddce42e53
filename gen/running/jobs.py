"""From specs and options to the launches of their scripts."""

import collections
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..building.commands import for_each
from ..building.layout import Target, find_targets
from ..building.write import files_of, write_script
from ..compiler.analysis.model import Harness, Spec
from ..compiler.api import Compiled, with_checks
from .environments import Environment
from .launch import Launch
from .selection import Selection

CHECKED_ACROSS = ("equivalence", "timing")


@dataclass(frozen=True)
class Job:
    name: str
    launches: list[Launch]
    fingerprint: str
    path: Path  # Of its spec.

    @property
    def explains(self) -> bool:
        return any("explain" in launch.checks for launch in self.launches)


def has_speed_demands(spec: Spec) -> bool:
    holders = [spec.checks, *(variant.checks for variant in spec.variants)]
    return any(checks.get("timing", {}).keys() & {"min_speedup", "assert"} for checks in holders)


@dataclass(frozen=True)
class Planner:
    selection: Selection
    out: Path = Path("specgen-out")
    environments: list[Environment] = field(default_factory=list)
    restarts: int = 0
    harness: Harness | None = None

    def launch(
        self,
        name: str,
        script: Path,
        compiled: Compiled,
        checks: list[str],
        environment: Environment,
    ) -> Launch:
        args = self.selection.shaping_args(compiled.spec) + self.selection.case_args()
        args += [f"--out={self.out / environment.name}", *(f"--check={kind}" for kind in checks)]
        variants = [variant.name for variant in compiled.spec.variants]
        lossy = tuple(variant.name for variant in compiled.spec.variants if variant.lossy)
        scenario = compiled.script.scenario
        return Launch(name, script, scenario, args, variants, checks, environment, lossy=lossy)

    def launch_alone(self, compiled: Compiled) -> Launch:
        """Of a script that is not written anywhere."""
        name, checks = compiled.spec.name, list(self.selection.checks)
        return self.launch(name, Path(f"{name}.py").absolute(), compiled, checks, Environment())

    def launches(self, name: str, target: Target, compiled: Compiled) -> list[Launch]:
        spec, checks = compiled.spec, self.selection.checks_of(compiled.spec)
        if not self.environments:
            return [self.launch(name, target.script, compiled, checks, Environment())]
        # Times from separate runs only mislead, unless the spec demands something of them.
        own = [kind for kind in checks if kind != "timing" or has_speed_demands(spec)]
        launches = [
            self.launch(name, target.script, compiled, own, environment)
            for environment in self.environments
            if own
        ]
        across = [kind for kind in checks if kind in CHECKED_ACROSS]
        if across or not self.selection.checks:
            leader = self.launch(
                name, target.script, compiled, across or ["equivalence"], self.environments[0]
            )
            launches.append(
                replace(
                    leader, checks=across, compared=tuple(self.environments), restarts=self.restarts
                )
            )
        return launches

    def job(self, name: str, target: Target, compiled: Compiled) -> Job:
        shaping = [
            compiled.text,
            self.selection.shaping_args(compiled.spec),
            self.selection.checks_of(compiled.spec),
        ]
        if self.environments:
            shaping.append(repr((self.environments, self.restarts)))
        fingerprint = hashlib.sha256(repr(shaping).encode()).hexdigest()[:16]
        return Job(name, self.launches(name, target, compiled), fingerprint, target.spec)

    def build_jobs(self, paths: Sequence[Path]) -> tuple[list[Job], bool]:
        """Also whether every spec could be built."""
        built: dict[Target, Compiled] = {}

        def keep(target: Target, compiled: Compiled) -> bool:
            for path, text in files_of(target, compiled).items():
                write_script(path, text)
            # The script on disk stays the spec's own.
            built[target] = with_checks(compiled, self.selection.added_checks())
            return True

        are_built = for_each(find_targets(paths, None, self.harness), keep)
        if are_built:
            self.selection.check_against([compiled.spec for compiled in built.values()])
        stems = collections.Counter(compiled.spec.name for compiled in built.values())
        jobs = []
        for target, compiled in built.items():
            if self.selection.keeps(compiled.spec):
                name, path = compiled.spec.name, target.spec.with_suffix("").as_posix()
                jobs.append(self.job(name if stems[name] == 1 else path, target, compiled))
        return jobs, are_built

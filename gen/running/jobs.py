"""From specs and options to the launches of their scripts."""

import collections
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..building.commands import for_each
from ..building.layout import Target, find_targets
from ..building.write import files_of, write_script
from ..commits.scripts import is_changed_since, script_at
from ..compiler.analysis.model import Harness, Spec
from ..compiler.api import Compiled, only_checks, with_checks
from ..runtime.across.terms import Terms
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


def has_speed_demands(spec: Spec) -> bool:
    holders = [spec.checks, *(variant.checks for variant in spec.variants)]
    return any(checks.get("timing", {}).keys() & {"min_speedup", "assert"} for checks in holders)


def own_checks(spec: Spec, selection: Selection) -> list[str]:
    """For each of several environments. Times from separate runs only mislead."""
    is_timed = has_speed_demands(spec) and len(spec.variants) > 1
    return [kind for kind in selection.checks_of(spec) if kind != "timing" or is_timed]


def differ_in_code_alone(environments: Sequence[Environment]) -> bool:
    first, *others = environments
    return all(
        one.apart_from_code() == first.apart_from_code()
        and (one.checkout, one.all_variables()) != (first.checkout, first.all_variables())
        for one in others
    )


@dataclass(frozen=True)
class Planner:
    selection: Selection
    out: Path = Path("specgen-out")
    environments: list[Environment] = field(default_factory=list)
    terms: Terms = Terms()
    harness: Harness | None = None

    @property
    def has_commits(self) -> bool:
        """Then the working tree is left as it is."""
        return any(environment.checkout for environment in self.environments)

    def launch(
        self,
        name: str,
        compiled: Compiled,
        checks: Sequence[str],
        environment: Environment,
        script: Path | None = None,
    ) -> Launch:
        """Without `script`, it is one that is not written anywhere."""
        spec, scenario = compiled.spec, compiled.script.scenario
        args = self.selection.shaping_args(spec) + self.selection.case_args()
        args += [f"--out={self.out / environment.name}", *(f"--check={kind}" for kind in checks)]
        return Launch(
            name,
            script or Path(f"{spec.name}.py").absolute(),
            scenario,
            args,
            [variant.name for variant in spec.variants],
            environment,
            leaves_no_trace=self.has_commits or bool(environment.checkout),
        )

    def launch_alone(self, compiled: Compiled) -> Launch:
        return self.launch(compiled.spec.name, compiled, self.selection.checks, Environment())

    def launch_in(self, side: Environment, compiled: Compiled, checks: Sequence[str]) -> Launch:
        """Of a commit's code."""
        assert side.checkout
        own = {side.name: script_at(side.checkout, compiled)}
        return replace(self.launch(compiled.spec.name, compiled, checks, side), own_scripts=own)

    def launch_across(self, name: str, compiled: Compiled, script: Path | None = None) -> Launch:
        first, spec = self.environments[0], compiled.spec
        across = [kind for kind in self.selection.checks_of(spec) if kind in CHECKED_ACROSS]
        own = {e.name: script_at(e.checkout, compiled) for e in self.environments if e.checkout}
        has_includes = any(found.has_own_includes for found in own.values())
        # In a bisection no side is the working tree, whose spec may have outgrown the commit.
        is_outgrown = (
            first.checkout and len(own) == 1 and is_changed_since(first.checkout, compiled)
        )
        terms = replace(
            self.terms,
            must_differ=differ_in_code_alone(self.environments) and not has_includes,
            shares_draws=not own,
            is_new=bool(is_outgrown),
        )
        return replace(
            self.launch(name, compiled, across or ["equivalence"], first, script),
            compared=tuple(self.environments),
            terms=terms,
            own_scripts=own,
        )

    def launches(self, name: str, compiled: Compiled, script: Path | None) -> list[Launch]:
        checks = self.selection.checks_of(compiled.spec)
        if not self.environments:
            return [self.launch(name, compiled, checks, Environment(), script)]
        own = own_checks(compiled.spec, self.selection)
        # What was wrong with a commit is no reason to refuse the change that follows it.
        judged = [e for e in self.environments if own and not e.checkout]
        launches = [self.launch(name, compiled, own, e, script) for e in judged]
        if set(checks) & set(CHECKED_ACROSS) or not self.selection.checks or self.has_commits:
            launches.append(self.launch_across(name, compiled, script))
        return launches

    def job(self, name: str, compiled: Compiled, script: Path | None) -> Job:
        shaping: list[object] = [
            compiled.script.without_line_map(),
            self.selection.shaping_args(compiled.spec),
            self.selection.checks_of(compiled.spec),
        ]
        if self.environments:
            shaping += [self.terms, *(e.identity() for e in self.environments)]
        fingerprint = hashlib.sha256(repr(shaping).encode()).hexdigest()[:16]
        launches = self.launches(name, compiled, script)
        return Job(name, launches, fingerprint, compiled.document.source.path)

    def completed(self, compiled: Compiled, others: Sequence[Compiled] = ()) -> Compiled:
        """With the checks that the flags add. The script on disk stays the spec's own."""
        if self.terms.min_speedup and "timing" not in compiled.spec.checks:
            compiled = only_checks(compiled, [*compiled.spec.checks, "timing"])
        # Where no spec has a rival, the check is added all the same, and says that it is unmet.
        if len(compiled.spec.variants) < 2 and any(other.spec.variants[1:] for other in others):
            return compiled
        return with_checks(compiled, self.selection.added_checks())

    def all_completed(
        self, built: Sequence[tuple[Compiled, Path | None]]
    ) -> list[tuple[Compiled, Path | None]]:
        every = [compiled for compiled, _ in built]
        return [(self.completed(compiled, every), script) for compiled, script in built]

    def jobs(self, built: Sequence[tuple[Compiled, Path | None]]) -> list[Job]:
        """From completed specs, each with its script's place."""
        stems = collections.Counter(compiled.spec.name for compiled, _ in built)
        jobs = []
        for compiled, script in built:
            if self.selection.keeps(compiled.spec):
                name, path = compiled.spec.name, compiled.document.source.path.with_suffix("")
                jobs.append(
                    self.job(name if stems[name] == 1 else path.as_posix(), compiled, script)
                )
        return jobs

    def build_jobs(self, paths: Sequence[Path]) -> tuple[list[Job], bool]:
        """Also whether every spec could be built."""
        built: list[tuple[Compiled, Path | None]] = []

        def keep(target: Target, compiled: Compiled) -> bool:
            for path, text in () if self.has_commits else files_of(target, compiled).items():
                write_script(path, text)
            built.append((compiled, target.script))
            return True

        are_built = for_each(find_targets(paths, None, self.harness), keep)
        built = self.all_completed(built)
        if are_built:
            self.selection.check_against([compiled.spec for compiled, _ in built])
        return self.jobs(built), are_built

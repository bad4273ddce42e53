"""From specs and options to the launches of their scripts."""

import collections
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..building.commands import for_each
from ..building.layout import Target, find_targets
from ..building.write import files_of, write_script
from ..commits.repository import copy_of_working_tree
from ..commits.scripts import is_changed_since, script_at
from ..compiler.analysis.model import Harness, Spec
from ..compiler.api import Compiled, only_checks, with_checks
from ..recordings.file import Recording
from ..runtime.across.checkout import Checkout
from ..runtime.across.terms import Terms
from ..runtime.core.results import Record
from .environments import Environment
from .launch import Launch
from .rehearsal import Rehearsal
from .selection import Selection

# In a spec of one variant, these speak of the other side, and run with it alone.
NEED_A_RIVAL = "stress distribution quality generation timing latency memory explain".split()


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
    left_out = set(NEED_A_RIVAL) - ({"explain"} if "invariants" in spec.checks else set())
    if len(spec.variants) > 1:
        left_out = set() if has_speed_demands(spec) else {"timing"}
    return [kind for kind in selection.checks_of(spec) if kind not in left_out]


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
    working_copy: Checkout | None = None  # In the working tree's place, against a commit.

    @property
    def has_past(self) -> bool:
        """Then the working tree is left as it is."""
        return any(environment.is_past for environment in self.environments)

    @property
    def recording(self) -> Recording | None:
        return self.environments[0].recording if self.environments else None

    def explaining_flags(self) -> list[str]:
        first = self.environments[0] if self.environments else Environment()
        return ["--against", first.name] if first.checkout else []

    def rehearsal(self, checkout: Checkout) -> Rehearsal:
        return Rehearsal(checkout, self.launch_in)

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
            leaves_no_trace=self.has_past or bool(environment.checkout),
        )

    def launch_alone(self, compiled: Compiled) -> Launch:
        return self.launch(compiled.spec.name, compiled, self.selection.checks, Environment())

    def launch_in(self, side: Environment, compiled: Compiled, checks: Sequence[str]) -> Launch:
        """Of a commit's code."""
        assert side.checkout
        own = {side.name: script_at(side.checkout, compiled)}
        return replace(self.launch(compiled.spec.name, compiled, checks, side), own_scripts=own)

    def launch_across(self, name: str, compiled: Compiled, script: Path | None = None) -> Launch:
        first, *others = self.environments
        sides = [first, *(replace(e, checkout=e.checkout or self.working_copy) for e in others)]
        own = {e.name: script_at(e.checkout, compiled) for e in sides if e.checkout}
        has_includes = first.name in own and any(found.has_own_includes for found in own.values())
        # In a bisection no side is the working tree, whose spec may have outgrown the commit.
        is_todays = first.checkout and not sides[-1].is_past
        terms = replace(
            self.terms,
            must_differ=differ_in_code_alone(sides) and not has_includes,
            shares_inputs=not own,
            is_a_change=first.is_past,
            is_new=bool(
                is_todays and first.checkout and is_changed_since(first.checkout, compiled)
            ),
        )
        checks = dict.fromkeys(["equivalence", *self.selection.checks_of(compiled.spec)])
        launch = self.launch(name, compiled, list(checks), sides[-1], script)
        return replace(launch, compared=tuple(sides), terms=terms, own_scripts=own)

    def launches(self, name: str, compiled: Compiled, script: Path | None) -> list[Launch]:
        if not self.environments:
            return [
                self.launch(
                    name, compiled, self.selection.checks_of(compiled.spec), Environment(), script
                )
            ]
        is_recording = self.recording and not self.recording.header
        own = [] if is_recording else own_checks(compiled.spec, self.selection)
        # What was wrong with a commit is no reason to refuse the change that follows it.
        judged = [e for e in self.environments if own and not e.is_past]
        terms = Terms(is_beside_others=len(compiled.spec.variants) == 1)
        launches = [
            replace(self.launch(name, compiled, own, e, script), terms=terms) for e in judged
        ]
        return [*launches, self.launch_across(name, compiled, script)]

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
        if self.environments and "equivalence" in self.selection.checks:
            compiled = with_checks(compiled, ["equivalence"])
        # Where no spec has a rival, the check is added all the same, and says that it is unmet.
        is_alone = len(compiled.spec.variants) < 2 and not self.environments
        if is_alone and any(other.spec.variants[1:] for other in others):
            return compiled
        return with_checks(compiled, self.selection.added_checks())

    def all_completed(
        self, built: Sequence[tuple[Compiled, Path | None]]
    ) -> list[tuple[Compiled, Path | None]]:
        every = [compiled for compiled, _ in built]
        return [(self.completed(compiled, every), script) for compiled, script in built]

    def made_ready(self, specs: Sequence[Compiled]) -> "Planner":
        """Lends a commit what it needs, or holds the specs to a recording."""
        if self.recording and (header := self.recording.header):
            for compiled in specs:
                self.recording.check_fits(compiled.spec)
            seed = header["seed"] if self.selection.seed is None else self.selection.seed
            return replace(self, selection=replace(self.selection, seed=seed))
        checkout = self.environments[0].checkout if self.environments else None
        if not (checkout and self.rehearsal(checkout).lend_for(specs)):
            return self
        # The tree's file of that name may be the commit's making too, from an earlier day.
        self.rehearsal(copy := copy_of_working_tree(checkout)).lend_for(specs)
        return replace(self, working_copy=copy)

    def gone_variants(self, paths: Sequence[Path]) -> list[Record]:
        first = self.environments[0] if self.environments else Environment()
        if not first.checkout or self.selection.variants:
            return []
        plain = Planner(Selection(devices=self.selection.devices))
        found = plain.rehearsal(first.checkout).gone_variants(paths, first.name)
        return [record | Record(environment=self.environments[1].name) for record in found]

    def jobs(self, built: Sequence[tuple[Compiled, Path | None]]) -> list[Job]:
        """From completed specs, each with its script's place."""
        planner = self.made_ready([one for one, _ in built if self.selection.keeps(one.spec)])
        stems = collections.Counter(compiled.spec.name for compiled, _ in built)
        jobs = []
        for compiled, script in built:
            if self.selection.keeps(compiled.spec):
                name, path = compiled.spec.name, compiled.document.source.path.with_suffix("")
                jobs.append(
                    planner.job(name if stems[name] == 1 else path.as_posix(), compiled, script)
                )
        return jobs

    def build_jobs(self, paths: Sequence[Path]) -> tuple[list[Job], bool]:
        """Also whether every spec could be built."""
        built: list[tuple[Compiled, Path | None]] = []

        def keep(target: Target, compiled: Compiled) -> bool:
            for path, text in () if self.has_past else files_of(target, compiled).items():
                write_script(path, text)
            built.append((compiled, target.script))
            return True

        are_built = for_each(find_targets(paths, None, self.harness), keep)
        built = self.all_completed(built)
        if are_built:
            self.selection.check_against([compiled.spec for compiled, _ in built])
        return self.jobs(built), are_built

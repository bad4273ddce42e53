"""What a bisection looks for, and how one commit is tried for it."""

import contextlib
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..compiler.api import Compiled
from ..errors import Fault, NothingMatched, UsageFault
from ..results.reading import headline_of, label_of, metrics_of
from ..running.environments import Environment
from ..running.jobs import Planner, own_checks
from ..running.journal import unit_of
from ..running.launch import Launch
from ..running.supervise import ScriptRun
from ..runtime.across.origins import SAME_FILES
from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from .repository import Repository, SetupFault

# An unclear step is measured again, with this many times the restarts.
EFFORTS = (1, 2)
Key = tuple[str, str, str]  # A case on a device, a variant, and a check or phase.


class Kind(str, enum.Enum):
    GOOD = "good"
    BROKEN = "broken"
    SLOWER = "slower"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Step:
    kind: Kind
    told: str
    keys: frozenset[Key] = frozenset()  # Of the results that are broken or slower.
    is_clear: bool = True

    @property
    def is_bad(self) -> bool:
        return self.kind in (Kind.BROKEN, Kind.SLOWER)


@dataclass(frozen=True)
class Symptom:
    """What is wrong with the bad commit. The steps look at nothing else."""

    kind: Kind
    keys: frozenset[Key]
    is_own: bool = False  # Whether the spec's own checks show it, with no other commit.

    @property
    def checks(self) -> list[str]:
        return sorted({key[2] for key in self.keys}) if self.kind == Kind.BROKEN else ["timing"]


def key_of(record: Record, field: str = "check") -> Key:
    return unit_of(record), record["variant"], str(record.get(field))


def words_for(record: Record, told: str) -> str:
    plain = record | {"spec": "", "environment": "", "against": ""}
    return f"{label_of(plain)}: {told}"


def breakage(records: list[Record]) -> Step | None:
    if failed := [record for record in records if record["status"].is_failure]:
        told = words_for(failed[0], headline_of(failed[0]))
        return Step(Kind.BROKEN, told, frozenset(map(key_of, failed)))
    return None


def slowdown(wanted: list[Record], least: float, is_last: bool) -> Step | None:
    """None while it is unclear. At last the estimate decides."""

    def bound(record: Record, end: str, default: float) -> float:
        value = record["metrics"].get(end, default)
        return value if isinstance(value, float) else default

    slower = [record for record in wanted if bound(record, "speedup_high", math.inf) < least]
    is_clear = bool(slower) or all(bound(record, "speedup_low", 0) > least for record in wanted)
    if not (is_clear or is_last):
        return None
    timed = [record for record in wanted if "speedup" in record["metrics"]]
    slower = slower or [record for record in timed if metrics_of(record)["speedup"] < least]
    if not slower and (untimed := [record for record in wanted if record not in timed]):
        return Step(Kind.SKIPPED, words_for(untimed[0], headline_of(untimed[0])))
    worst = min(slower or timed, key=lambda record: metrics_of(record)["speedup"])
    told = words_for(worst, worst["summary"] + ("" if is_clear else ", judged by that estimate"))
    keys = frozenset(key_of(record, "part") for record in slower)
    return Step(Kind.SLOWER if slower else Kind.GOOD, told, keys, is_clear)


@dataclass
class Trials:
    repository: Repository
    planner: Planner
    compiled: Compiled
    timeout: float
    symptom: Symptom | None = None
    kept: dict[str, Environment] = field(default_factory=dict)
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @contextlib.contextmanager
    def side(self, commit: str) -> Iterator[Environment]:
        if commit in self.kept:
            yield self.kept[commit]
            return
        with self.repository.checked_out(commit) as checkout:
            self.planner.rehearsal(checkout).lend_for([self.compiled])
            yield Environment(commit[:7], checkout=checkout)

    def keep(self, commit: str) -> None:
        """One that is used again is built once."""
        self.kept[commit] = self.stack.enter_context(self.side(commit))

    def records_of(self, launch: Launch, environment: str) -> list[Record]:
        """Of that environment, and of the symptom. It raises if they tell nothing of its work."""
        found, described = list[Record](), dict[str, Scope]()
        run = ScriptRun(launch, self.timeout, described.__setitem__, lambda r, _: found.extend(r))
        run.is_quiet = True
        run.only = [key[0] for key in self.symptom.keys] if self.symptom else None
        run.run()
        if run.units == []:
            raise NothingMatched("the filters match no case")
        if self.symptom:
            wanted = {key[:2] for key in self.symptom.keys}
            found = [r for r in found if key_of(r)[:2] in wanted or r["check"] == "load"]
        found = [launch.labels | record for record in found]
        for record in found:
            name, reason = record.get("environment", environment), headline_of(record)
            if reason.startswith(SAME_FILES):
                raise UsageFault(f"{reason}: the spec uses no code of {self.repository.root}")
            is_loaded = record["variant"] not in described.get(name, {}).get("unloaded", [])
            is_loaded &= name in described and record["check"] != "load"
            if record["status"] == Status.ERROR and (name != environment or not is_loaded):
                raise SetupFault(f"{name} does not {'run' if is_loaded else 'load'}: {reason}")
        return [record for record in found if record.get("environment") == environment]

    def alone(self, side: Environment) -> Step:
        spec = self.compiled.spec
        checks = self.symptom.checks if self.symptom else own_checks(spec, self.planner.selection)
        if not checks:
            return Step(Kind.GOOD, "")
        found = self.records_of(self.planner.launch_in(side, self.compiled, checks), side.name)
        if self.symptom:
            found = [record for record in found if key_of(record) in self.symptom.keys]
        is_shown = any(record["status"] == Status.PASS for record in found)
        return breakage(found) or Step(
            Kind.GOOD if is_shown else Kind.SKIPPED,
            "its own checks " + ("pass" if is_shown else "prove nothing"),
        )

    def paired(self, base: Environment, side: Environment, least: float) -> Step:
        checks = self.symptom.checks if self.symptom else self.planner.selection.checks
        selection = replace(self.planner.selection, checks=checks)
        for effort in EFFORTS:
            terms = replace(
                self.planner.terms, restarts=self.planner.terms.most_restarts(True) * effort
            )
            planner = replace(
                self.planner,
                selection=selection,
                environments=[base, side],
                terms=replace(terms, min_speedup=least),
            )
            launch = planner.launch_across(self.compiled.spec.name, self.compiled)
            found = self.records_of(launch, side.name)
            timed = [record for record in found if "speedup" in record["metrics"]]
            if broken := breakage([record for record in found if record not in timed]):
                is_sought = not self.symptom or self.symptom.kind == Kind.BROKEN
                return (
                    broken
                    if is_sought
                    else Step(Kind.SKIPPED, f"it has no time to compare: {broken.told}")
                )
            if not any(record["status"] == Status.PASS or record in timed for record in found):
                return Step(Kind.SKIPPED, headline_of(found[0]) if found else "it has no results")
            wanted = [r for r in found if r["check"] == "timing" and r["status"] != Status.SKIPPED]
            if self.symptom and self.symptom.kind == Kind.SLOWER:
                wanted = [r for r in wanted if key_of(r, "part") in self.symptom.keys]
                if not wanted:
                    return Step(Kind.SKIPPED, "it has no time to compare")
            if not wanted or (self.symptom and self.symptom.kind == Kind.BROKEN):
                return Step(Kind.GOOD, "it gives the same results")
            if step := slowdown(wanted, least, is_last=effort == EFFORTS[-1]):
                break
        assert step
        return step

    def step(self, base: str, commit: str, least: float) -> Step:
        """`least` is the lowest speed-up that is good."""
        try:
            with self.side(commit) as side:
                if self.symptom and self.symptom.is_own:
                    return self.alone(side)
                with self.side(base) as first:
                    return self.paired(first, side, least)
        except SetupFault as error:
            return Step(Kind.SKIPPED, str(error).partition("\n")[0])

    def diagnose(self, good: str, bad: str, least: float) -> Step:
        """Sets the symptom, if there is one. A broken result goes before a slow one."""
        self.keep(good)
        self.keep(bad)
        step = self.paired(self.kept[good], self.kept[bad], least)
        if step.kind == Kind.SKIPPED:
            raise Fault(f"{bad[:7]} cannot be compared with {good[:7]}: {step.told}")
        if step.kind != Kind.BROKEN and (own := self.alone(self.kept[bad])).is_bad:
            if keys := own.keys - self.alone(self.kept[good]).keys:
                self.symptom = Symptom(Kind.BROKEN, keys, is_own=True)
                return own if keys == own.keys else self.alone(self.kept[bad])
        if step.is_bad:
            self.symptom = Symptom(step.kind, step.keys)
        return step

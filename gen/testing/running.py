"""Running some of one spec's cases and variants for their tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..compiler.analysis.model import Expression
from ..compiler.api import Compiled
from ..errors import Fault
from ..running.jobs import Planner
from ..running.journal import unit_of
from ..running.orders import unit_key
from ..running.selection import Selection
from ..running.supervise import TIMEOUT, ScriptRun
from ..runtime.core.results import Record
from ..runtime.core.sweep import expand_cases

VariantKey = tuple[str, str]  # A case on a device, and a variant.


@dataclass
class SpecRuns:
    compiled: Compiled
    # For each test that has been run and not yet told, the results of its case.
    waiting: dict[VariantKey, list[Record]] = field(default_factory=dict)

    def start(self, units: list[str], variants: Sequence[str]) -> tuple[list[str], list[Record]]:
        """Gives all units, and the results of these."""
        launch, found = (
            Planner(Selection(variants=variants)).launch_alone(self.compiled),
            list[Record](),
        )
        run = ScriptRun(launch, TIMEOUT, lambda *_: None, lambda new, _: found.extend(new))
        run.only, run.is_quiet = units, True
        run.run()
        return run.units or [], [launch.labels | record for record in found]

    def list_units(self) -> list[str]:
        """Only `where` needs the spec's code, and so a process."""
        spec = self.compiled.spec
        if isinstance(spec.where, Expression):
            units, failures = self.start([], ())
            if failures:
                raise Fault(f"cannot list the cases of {spec.name}: {failures[0]['reason']}")
            return units
        pins = [variant.device or "" for variant in spec.variants]
        devices = pins[:1] if all(pins) else dict.fromkeys(spec.devices or ["cpu"])
        cases = [] if spec.where is False else expand_cases(spec.params, spec.sweep, {})
        return [unit_key(case, device) for case in cases for device in devices]

    def run(self, seats: Sequence[VariantKey]) -> None:
        baseline, *others = self.compiled.spec.variants
        names = {name for _, name in seats} - {baseline.name} or {one.name for one in others[:1]}
        # Without its unpinned variants, a spec would have other devices than were listed.
        records = self.start([unit for unit, _ in seats], () if baseline.device else list(names))[1]
        by_unit: dict[str | None, list[Record]] = {}
        for record in records:
            by_unit.setdefault(None if record["check"] == "load" else unit_of(record), []).append(
                record
            )
        for seat in seats:
            self.waiting[seat] = by_unit.get(seat[0], []) + by_unit.get(None, [])

"""Passing filters and settings on to the scripts that know them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..compiler.analysis.checks import check_schemas
from ..compiler.analysis.model import Spec
from ..compiler.analysis.training import TRAINING_SETTINGS
from ..compiler.reading.validate import setting_schemas
from ..errors import NothingMatched, UsageFault
from ..runtime.checks.stress.probes import read_replay
from ..runtime.core.errors import Refusal
from ..runtime.core.sweep import expand_cases, idle_filters, read_value


def settable(spec: Spec) -> set[str]:
    barred = {"context", *(() if spec.trains else TRAINING_SETTINGS)}
    return {
        *spec.params,
        *(name for grid in spec.sweep for name in grid),
    } | setting_schemas().keys() - barred


@dataclass(frozen=True)
class Selection:
    sets: Sequence[str] = ()
    variants: Sequence[str] = ()
    checks: Sequence[str] = ()
    cases: Sequence[str] = ()
    devices: Sequence[str] = ()
    seed: int | None = None
    repeats: int | None = None
    budget: float | None = None
    precision: float | None = None
    stress: bool = False  # Whether specs without that check get it.
    replay: str | None = None
    explain: bool = False

    @property
    def replayed(self) -> str:
        """The check whose part --replay begins with."""
        part = (self.replay or "").strip().partition(" ")[0]
        return "invariants" if part in check_schemas()["invariants"]["x-parts"] else "stress"

    def check_against(self, specs: Sequence[Spec]) -> None:
        """In a suite, each name must mean something to at least one spec."""
        if self.replay is not None and self.replayed == "stress":
            try:
                read_replay(self.replay)
            except Refusal as error:
                raise UsageFault(str(error)) from None
        for text in self.sets:
            if "=" not in text:
                raise UsageFault(f"--set takes NAME=VALUE, not {text!r}")
            if not any(text.partition("=")[0] in settable(spec) for spec in specs):
                raise UsageFault(f"no spec has a param or setting named {text.partition('=')[0]!r}")
        variants = dict.fromkeys(variant.name for spec in specs for variant in spec.variants)
        checks = dict.fromkeys(kind for spec in specs for kind in spec.checks)
        for kind, names, known in (
            ("variant", self.variants, variants),
            ("check", self.checks, checks),
        ):
            for name in names:
                if name not in known:
                    raise NothingMatched(
                        f"no {kind} is named {name!r}; choose from {', '.join(known)}"
                    )
        self.check_cases(specs)

    def check_cases(self, specs: Sequence[Spec]) -> None:
        if len(self.cases) < 2:  # Then a run without cases tells it.
            return
        given = {k: [read_value(v)] for k, _, v in (text.partition("=") for text in self.sets)}
        sweeps = [expand_cases(spec.params, spec.sweep, given) for spec in specs]
        if idle := idle_filters(sweeps, self.cases):
            raise NothingMatched(idle[0])

    def adds_stress(self) -> bool:
        return self.stress or (self.replay is not None and self.replayed == "stress")

    def added_checks(self) -> list[str]:
        wishes = {"stress": self.adds_stress(), "explain": self.explain}
        wishes["timing"] = bool(self.precision)
        return [kind for kind, is_wished in wishes.items() if is_wished]

    def checks_of(self, spec: Spec) -> list[str]:
        return [kind for kind in spec.checks if kind in (self.checks or spec.checks)]

    def variants_of(self, spec: Spec) -> list[str]:
        return [variant.name for variant in spec.variants if variant.name in self.variants]

    def keeps(self, spec: Spec) -> bool:
        """Whether the filters leave anything of this spec."""
        return bool(self.checks_of(spec) and (self.variants_of(spec) or not self.variants))

    def shaping_args(self, spec: Spec) -> list[str]:
        """Those that shape a result."""
        args = [f"--set={text}" for text in self.sets if text.partition("=")[0] in settable(spec)]
        args += [f"--variant={name}" for name in self.variants_of(spec)]
        args += [f"--replay={self.replay}"] if self.replay and self.replayed in spec.checks else []
        numbers = {"seed": self.seed, "repeats": self.repeats, "budget": self.budget}
        numbers["timing-precision"] = self.precision if "timing" in spec.checks else None
        return args + [f"--{name}={value}" for name, value in numbers.items() if value is not None]

    def case_args(self) -> list[str]:
        cases = [f"--case={case}" for case in self.cases]
        return [*cases, "--device", *self.devices] if self.devices else cases

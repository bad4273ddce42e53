"""The invariants check."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...core.errors import FAILURES, Refusal, Skip
from ...core.lineup import Lineup
from ...core.results import Result, Role, Status
from ...core.scope import Formula, Scope
from ...extras.axes import Axis
from ...script.replay import replay_flags
from ..equivalence.options import Tolerances
from ..per_variant import fill_on_side
from .along import Along
from .derivative import Derivative
from .instances import Forms, Instance, read_instance
from .leaks import Causal, Independent
from .padding import Padded
from .pieces import Incremental, Packed
from .resuming import BREAKS, check_resuming
from .search import InstanceSearch

ALONG_AXES: dict[str, type[Along]] = {"independent": Independent, "causal": Causal}
ALONG_AXES |= {"padded": Padded, "packed": Packed, "incremental": Incremental}


@dataclass
class Invariants(Tolerances):
    name, role = "invariants", Role.PROPERTY
    is_matrix = replays = True
    independent: str | None = None
    causal: str | None = None
    padded: Scope | None = None
    packed: str | None = None
    incremental: Scope | None = None
    derivative: bool = False
    resumed: bool = False
    trials: int | None = None
    budget: float = 60
    followers: dict[str, Formula] = field(default_factory=dict)

    def named_parts(self) -> Sequence[str]:
        given = {part: getattr(self, part) for part in (*ALONG_AXES, "derivative", "resumed")}
        return [part for part, option in given.items() if option and not callable(option)]

    def along(self, lineup: Lineup, name: str, part: str) -> Along:
        given = getattr(lineup.options(self, name), part)
        options = given if isinstance(given, dict) else {"along": given}
        draw, variant = lineup.case.draw(), lineup.prepared(name).variant
        axis = Axis(options["along"], draw, self.followers)
        axis.check_cuts([*variant.arguments(), *(variant.inputs.needs() if variant.inputs else ())])
        return ALONG_AXES[part](lineup, name, axis, options)

    def forms_of(
        self, lineup: Lineup, failure: Result, instance: Instance | None = None
    ) -> Forms | None:
        """For `explain`, where the property is along an axis."""
        if failure.part not in ALONG_AXES:
            return None
        instance = instance or read_instance(str(failure.metrics["instance"]).split())
        return self.along(lineup, failure.variant, failure.part).forms_in_mode(instance)

    def search(
        self, own: Lineup, options: "Invariants", given: Instance, result: Result
    ) -> Instance | None:
        """Gives the first instance that failed."""
        along = self.along(own, result.variant, result.part)
        search = InstanceSearch(along, options, time.monotonic() + options.budget)
        if not given:
            search.run(result, options.trials)
            return search.unshrunk
        if given.keys() - {"grad"} != (usual := along.instances()[0][0]).keys():
            raise Refusal(f"--replay of {result.part} takes {', '.join(usual)}")
        if (found := search.attempt(given)).verdict.status == Status.FAIL:
            search.report(result, found)
        else:
            search.conclude(result, [found], False)
        return None

    def fill(self, lineup: Lineup, result: Result) -> None:
        options, case = lineup.options(self, result.variant), lineup.case
        given = read_instance((lineup.session.flags.replay or "").split()[1:])
        # The case's own variants are yet to be timed, and must not compile for other shapes.
        own = Lineup(case.redrawn(case.draw()))
        if not 0 < options.budget < math.inf or (options.trials is not None and options.trials < 1):
            raise Refusal("budget and trials must be above 0")
        if result.part == "derivative" and not lineup.side(result.variant).is_one_process:
            raise Skip("it needs all weights in one process; use `equivalence: {gradients: true}`")
        if result.part == "derivative":
            Derivative(own, result.variant, options).run(result)
        elif result.part == "resumed":
            check_resuming(own, options, result, (given["steps"],) if "steps" in given else BREAKS)
        else:
            first = self.search(own, options, given, result)
            case.outcomes.get((self.name, result.variant, result.part), lambda: first)
        own.case.outcomes.known.clear()
        if result.status == Status.FAIL:
            text = f"{result.part} {result.metrics.get('instance', '')}"
            flags = replay_flags(lineup.case, result, text)
            result.metrics, result.details = {**result.metrics, "replay": flags}, [
                f"replay: {flags}"
            ]

    def parts_for(self, lineup: Lineup, name: str) -> Sequence[str]:
        own: Any = lineup.scenario.variants[name].checks.get(self.name, {})
        try:
            return lineup.options(self, name).named_parts()
        except FAILURES:  # Each part then tells it.
            return lineup.asked_options(self, name, own).named_parts()

    def run(self, lineup: Lineup) -> Iterator[Result]:
        chosen = (lineup.session.flags.replay or "").strip().partition(" ")[0]
        for name in lineup.names:
            for part in self.parts_for(lineup, name):
                if chosen in ("", part):
                    yield lineup.attempt(name, self, part, partial(fill_on_side, lineup, self))

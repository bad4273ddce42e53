"""Checks that look at one variant at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.lineup import Check, Lineup
from ..core.prepared import Work
from ..core.results import Result
from ..values.snapshot import Snapshot


def filled_on(lineup: Lineup, name: str, check: "VariantCheck", part: str) -> Result:
    with lineup.side(name).share.as_one():
        check.fill(lineup, result := Result(name, check.name, part))
    return result


def fill_on_side(lineup: Lineup, check: Any, result: Result) -> None:
    found = lineup.visit(result.variant, filled_on, check, result.part)
    vars(result).update(vars(found), variant=result.variant)


class VariantCheck(Check):
    """Its one part is named like itself."""

    def fill(self, lineup: Lineup, result: Result) -> None:
        raise NotImplementedError

    def parts(self, lineup: Lineup) -> Sequence[str]:
        return [self.name]

    def compare(self, result: Result, first: Result) -> None:
        """Adds to a rival's result what the baseline's tells of it."""

    def run(self, lineup: Lineup) -> Iterator[Result]:
        def fill(result: Result) -> None:
            fill_on_side(lineup, self, result)
            if first := firsts.get(result.part):
                self.compare(result, first)

        firsts: dict[str, Result] = {}
        for part in self.parts(lineup):
            for name in lineup.names:
                firsts.setdefault(part, result := lineup.attempt(name, self, part, fill))
                yield result


@dataclass
class PhaseCheck(VariantCheck):
    """It looks at each phase, warmed up."""

    phases: Sequence[str] = ()

    def look_at(self, lineup: Lineup, result: Result, work: Work) -> None:
        raise NotImplementedError

    def named_parts(self) -> Sequence[str]:
        return self.phases

    def parts(self, lineup: Lineup) -> Sequence[str]:
        return lineup.phases(self.phases)

    def fill(self, lineup: Lineup, result: Result) -> None:
        prepared = lineup.prepared(result.variant)
        prepared.start(lineup.case.draw(), backward="backward" in result.part)
        result.covered.phases, result.covered.trials = [result.part], 1
        inputs = Snapshot(prepared.inputs.arguments)
        with prepared.entered():
            work = prepared.work(result.part)

            def setup() -> tuple[object, ...]:
                if inputs.changed():
                    inputs.restore()
                return work.arguments()

            # TorchScript optimises on its second and third call.
            for _ in range(2 if prepared.backend.graphs else 0):
                work.call(*setup())
            self.look_at(lineup, result, Work(work.call, setup=setup))

"""Checks that look at one warmed-up phase of each variant."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..core.lineup import Lineup
from ..core.prepared import Work
from ..core.results import Result
from ..core.snapshot import Snapshot


def for_each_phase(
    lineup: Lineup, check: str, inspect: Callable[[Lineup, Result, Work], None]
) -> Iterator[Result]:
    def fill(phase: str, result: Result) -> None:
        prepared = lineup.prepared(result.variant)
        prepared.start(lineup.draw(), with_backward="backward" in phase)
        inputs = Snapshot(prepared.arguments)
        with prepared.entered():
            work = prepared.work(phase)

            def setup() -> tuple[Any, ...]:
                if inputs.changed():
                    inputs.restore()
                return work.arguments()

            # TorchScript optimises on its second and third call.
            for _ in range(2 if prepared.backend.graphs else 0):
                work.call(*setup())
            inspect(lineup, result, Work(work.call, setup=setup))

    for phase in lineup.phases(check):
        for name in lineup.variants:
            yield lineup.attempt(name, check, phase, partial(fill, phase))

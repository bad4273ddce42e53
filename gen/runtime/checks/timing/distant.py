"""A runner of blocks that lives with its side, in other processes."""

import operator
from collections.abc import Callable
from typing import Any

from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.side import call_held
from .blocks import BlockRunner


class DistantRunner(BlockRunner):
    def __init__(self, lineup: Lineup, name: str, held: object) -> None:
        self.lineup, self.name, self.held_there = lineup, name, held
        self.prepared, self.error = lineup.prepared(name), None
        self.one_by_one = self.apply(operator.attrgetter("one_by_one"))

    def apply(self, function: Callable[..., Any], *args: object) -> Any:
        try:
            return self.lineup.visit(self.name, call_held, self.held_there, function, *args)
        except FAILURES as error:
            self.error = error
            raise

    @property
    def is_alone(self) -> bool:
        return False

    def use_fresh_inputs(self) -> None:
        self.apply(BlockRunner.use_fresh_inputs)
        self.one_by_one = True

    def run(self, calls: int) -> float:
        return float(self.apply(run_calls, calls, self.one_by_one))

    def skipped_share(self) -> float:
        return float(self.apply(BlockRunner.skipped_share))

    def rebuild(self) -> None:
        self.apply(BlockRunner.rebuild)


def run_calls(runner: BlockRunner, calls: int, one_by_one: bool) -> float:
    runner.one_by_one = one_by_one
    return runner.run(calls)

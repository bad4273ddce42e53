"""Where `specgen run` listens in. Alone, a script has this silent one."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from .kernels import Kernels

Drawn = TypeVar("Drawn")


class Supervisor:
    folder: str | None = None  # For files that all sides read.
    kernels = Kernels()  # The scenario's.

    def __init__(self) -> None:
        self.lost: dict[str, str] = {}  # Why each type of device can run nothing more.
        self.trial = ""  # The input that is being tried, where a check tries many.
        self.command = list(sys.argv)

    @contextlib.contextmanager
    def trying(self, trial: str) -> Iterator[None]:
        """A crash inside is put down to this input, and not to the variant."""
        self.trial = trial
        try:
            yield
        finally:
            self.trial = ""

    def lose(self, variant: str, device: str, error: str) -> None:
        hint = "`specgen run` would go on in a new process"
        self.lost.setdefault(device, f"{variant} left {device} unusable; {hint}")

    def enter(self, variant: str | None) -> None:
        """Before a variant's code runs, or with None what all share. It may refuse."""

    def run_again(self, flag: str, told: str) -> str:
        """This run with one more flag, in a new process that reads a line. Gives its output."""
        return self.output_of([sys.executable, *self.command, flag], told)

    @staticmethod
    def output_of(command: list[str], told: str) -> str:
        pipe, line = subprocess.PIPE, f"{told}\n".encode()
        done = subprocess.run(command, input=line, stdout=pipe, stderr=subprocess.STDOUT)
        return done.stdout.decode(errors="replace")

    def share_weights(
        self, key: object, drawn: Drawn, again: Callable[[], object] | None = None, owner: str = ""
    ) -> Drawn:
        """All sides get the first's. `again` draws more, which tells chance from a change."""
        return drawn

    def share_inputs(self, key: object, drawn: Drawn) -> Drawn:
        """All sides get the first's, unless each one's code is to make its own."""
        return drawn

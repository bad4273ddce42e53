"""Where `specgen run` listens in. Alone, a script has this silent one."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .devices import synchronize
from .errors import Crash, Skip, explain
from .kernels import Kernels

Drawn = TypeVar("Drawn")


@dataclass
class LostDevice:
    """After an illegal access, CUDA refuses all further work of the process."""

    culprit: str
    reason: str
    is_told: bool = False  # Whether the culprit has an error for it.


class Supervisor:
    folder: str | None = None  # For files that all sides read.
    kernels = Kernels()  # The scenario's.

    def __init__(self) -> None:
        self.lost: dict[str, LostDevice] = {}  # By type of device.
        self.holder: tuple[str, torch.device] | None = None  # Whose work may still be running.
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
        self.lost.setdefault(device, LostDevice(variant, f"{error}\nit left {device} unusable"))

    def drain(self, raised: BaseException | None = None) -> RuntimeError | None:
        """Waits for the holder's work. A device tells of a fault only later, to whoever waits."""
        if self.holder and self.holder[1].type not in self.lost:
            variant, device = self.holder
            try:
                synchronize(device)
            except RuntimeError as error:
                self.lose(variant, device.type, explain(raised or error))
                return error
        return None

    def hand_over(self, variant: str, device: torch.device) -> None:
        """From here on, what goes wrong on the device is this variant's doing."""
        if self.holder != (variant, device):
            self.drain()
            self.holder = variant, device
        if lost := self.lost.get(device.type):
            if lost.culprit == variant and not lost.is_told:
                raise Crash(lost.reason)
            hint = "`specgen run` would go on in a new process"
            raise Skip(f"{lost.culprit} left {device.type} unusable; {hint}")

    def enter(self, variant: str | None) -> None:
        """Before a variant's code runs, or with None what all share. It may refuse."""

    def command_again(self, flag: str) -> tuple[list[str], str]:
        """For this run with one more flag, and what that must read first."""
        return [sys.executable, *self.command, flag], ""

    def run_again(self, flag: str, told: str) -> str:
        """In a new process that reads a line. Gives its output."""
        command, first = self.command_again(flag)
        pipe, line = subprocess.PIPE, f"{first}{told}\n".encode()
        done = subprocess.run(command, input=line, stdout=pipe, stderr=subprocess.STDOUT)
        return done.stdout.decode(errors="replace")

    def sharing(self) -> object:
        """What a fork must be told, to get the same weights and inputs."""
        return None

    def share_as(self, sharing: Any) -> None:
        """In that fork."""

    def share_weights(
        self, key: object, drawn: Drawn, again: Callable[[], object] | None = None, owner: str = ""
    ) -> Drawn:
        """All sides get the first's. `again` draws more, which tells chance from a change."""
        return drawn

    def share_inputs(self, key: object, drawn: Drawn) -> Drawn:
        """All sides get the first's, unless each one's code is to make its own."""
        return drawn

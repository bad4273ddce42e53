"""What the harness knows of Triton's kernels. A spec that may have some gets a subclass."""

import contextlib
from typing import NamedTuple

from .errors import Refusal

INTERPRETED = "its kernels are interpreted, and that time is no kernel's; time it on a GPU"


class Trespass(Refusal):
    """The work touched memory that is not its own."""


class KernelUse(NamedTuple):
    """By one variant, in the present case."""

    launches: dict[str, int] = {}  # The most of each kernel in one trial.
    is_interpreted: bool = False
    configs: int = 1  # It takes so many trials until autotuning has picked each.
    remark: str = ""  # Which it picked last.
    within_reach: tuple[str, ...] = ()  # The kernels that its code names.
    of_backward: tuple[str, ...] = ()  # Those that a backward names, if none launched any.
    idle: tuple[str, ...] = ()  # The user's own among those, that never ran.


class Kernels:
    defined: tuple[str, ...] = ()  # By the spec's own code.
    is_strict = False  # Whether a load or a store must stay within its own tensor.

    def start(self) -> None:
        """Before any work."""

    def stop(self) -> None:
        """Leaves Triton as it was."""

    def end_case(self) -> None:
        """Forgets what was launched."""

    def turn_to(self, variant: str, trial: int, is_new: bool = False) -> None:
        """Whose launches come next. `is_new` begins their count."""

    def use_by(self, variant: str, code: list[object]) -> KernelUse:
        return KernelUse()

    def timed(self, variant: str, device: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

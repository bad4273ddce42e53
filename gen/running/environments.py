"""The interpreters and variables that --python and --env name."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import UsageFault
from ..recordings.file import Recording
from ..runtime.across.checkout import Checkout

OLDEST = {"Python": (3, 10), "torch": (2, 8)}
START_SECONDS = 300
WORKING = "working"
PROBE = """import sys
sys.path[:] = filter(None, sys.path)
print("specgen found Python", sys.version, flush=True)
import torch
print("specgen found torch", torch.__version__)"""


@dataclass(frozen=True)
class Environment:
    name: str = ""  # Empty where none are compared.
    python: str = sys.executable
    variables: dict[str, str] = field(default_factory=dict)
    checkout: Checkout | None = None  # If it runs a commit's code.
    recording: Recording | None = None  # If it runs nothing.

    @property
    def is_past(self) -> bool:
        return bool(self.recording or (self.checkout and self.checkout.commit))

    def all_variables(self) -> dict[str, str]:
        return dict(os.environ) | self.variables

    def record(self) -> dict[str, object]:
        """For result files, which get passed around."""
        if self.recording:
            return {"recording": self.recording.path.name}
        shown = {
            name: (
                "(hidden)"
                if re.search("(KEY|TOKEN|SECRET|PASSWORD)S?(_|$)", name.upper())
                else value
            )
            for name, value in self.variables.items()
        }
        commit = {"commit": self.checkout.commit} if self.checkout and self.is_past else {}
        return {"interpreter": self.python, "given_variables": shown, **commit}

    def identity(self) -> object:
        past = self.recording.identity if self.recording else self.checkout and self.checkout.commit
        return self.name, self.python, self.variables, past

    def apart_from_code(self) -> object:
        return self.python, self.all_variables() | {"PYTHONPATH": ""}

    def check(self) -> None:
        def refuse(cause: str) -> UsageFault:
            return UsageFault(f"environment {self.name}: {self.python} {cause}")

        paths = list(filter(None, self.variables.get("PYTHONPATH", "").split(os.pathsep)))
        if paths and not any(map(os.path.exists, paths)):
            raise UsageFault(f"environment {self.name}: its PYTHONPATH, {paths[0]}, does not exist")
        try:
            done = subprocess.run(
                [self.python, "-c", PROBE],
                env=self.all_variables(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=START_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise refuse(f"does not run: {error}") from None
        last_words = (done.stderr.strip().splitlines() or ["no message"])[-1]
        for what, oldest in OLDEST.items():
            found = re.search(rf"specgen found {what} (\d+)\.(\d+)", done.stdout)
            if not found:
                fault = "cannot import torch" if what == "torch" else "does not run as Python 3"
                raise refuse(f"{fault} ({last_words})")
            if (int(found[1]), int(found[2])) < oldest:
                raise refuse(
                    f"has {what} {found[1]}.{found[2]}; scripts need {oldest[0]}.{oldest[1]} or later"
                )
        # The loader only warns, and the run would find no difference.
        if ignored := re.search(".*cannot be preloaded.*", done.stderr):
            raise refuse(f"runs without its LD_PRELOAD ({ignored[0]})")


def find_interpreter(name: str, text: str) -> str:
    """Not resolved: a virtual environment's python is a link that leads out of it."""
    path = os.path.expanduser(text)
    if found := shutil.which(path):
        return os.path.abspath(found)
    cause = "is not executable" if os.path.exists(path) else "does not exist"
    if os.path.isdir(path):
        cause = f"is a folder; name the interpreter, as in {os.path.join(text, 'bin/python')}"
    raise UsageFault(f"environment {name}: {text} {cause}")


def read_environments(pythons: Sequence[str], variables: Sequence[str]) -> list[Environment]:
    """None or at least two, each checked. The first is the reference."""
    found: dict[str, Environment] = {}
    naming = "a NAME holds letters, digits and ._+-"
    for text in pythons:
        if not (match := re.fullmatch(r"(\w[\w.+-]*)=(.+)", text)):
            raise UsageFault(f"--python takes NAME=PATH, not {text!r}; {naming}")
        if match[1] in found:
            raise UsageFault(f"--python names {match[1]} twice")
        found[match[1]] = Environment(match[1], find_interpreter(match[1], match[2]))
    for text in variables:
        if not (match := re.fullmatch(r"(\w[\w.+-]*):(\w+)=(.*)", text, re.S)):
            raise UsageFault(f"--env takes NAME:VAR=VALUE, not {text!r}; {naming}")
        if pythons and match[1] not in found:
            raise UsageFault(f"--env names {match[1]}, but --python names only {', '.join(found)}")
        found.setdefault(match[1], Environment(match[1])).variables[match[2]] = match[3]
    if len(found) == 1:
        if "current" in found:
            raise UsageFault("a lone environment is compared with `current`; give it another name")
        found = {"current": Environment("current")} | found
    for environment in found.values():
        environment.check()
    return list(found.values())

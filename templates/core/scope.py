"""Calling the scenario's functions, and explaining what they raise."""

import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

HARNESS_LINE = sys._getframe().f_lineno
# A stray sys.exit(0) in a variant must not end the run as a success.
FAILURES = (Exception, SystemExit)

Table = dict[str, Any]


class Skip(Exception):
    """A device or package is absent, or the part does not apply."""


class Refusal(Exception):
    """An error whose message says it all."""


def wanted(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def evaluate(value: Any, scope: Table) -> Any:
    """Data is itself; a function is called with the names that it asks for."""
    return value(*[scope[name] for name in wanted(value)]) if callable(value) else value


def explain(error: BaseException) -> str:
    """The error, and the last line of the scenario that it passed through."""
    if isinstance(error, (Skip, Refusal)):
        return str(error)
    text = "\n".join(f"{type(error).__name__}: {error}".strip().splitlines()[:12])
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == __file__ and (frame.lineno or 0) < HARNESS_LINE:
            return f"{text}\n{os.path.basename(__file__)}:{frame.lineno}: {frame.line}"
    return text


def skip_if_absent(error: BaseException, modules: dict[str, str]) -> BaseException:
    """A module that the spec imports may be absent; one that fails to load is broken."""
    if isinstance(error, ModuleNotFoundError) and error.name in modules:
        return Skip(f"{error.name} is not installed: {modules[error.name]}")
    return error

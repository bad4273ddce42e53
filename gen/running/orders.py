"""What passes between `specgen run` and its workers. Needs no torch."""

import json
import struct
import zlib
from typing import TypedDict

from ..runtime.core.results import Record
from ..runtime.core.scope import Scope
from ..runtime.script.result_file import strict_json

# When code last began, the index of its variant or -1, that of its environment, and its trial.
ACTIVITY = struct.Struct("qqq8s")
# A unit, a check or trial, and a variant, each None for all, and why that must not run again.
Barred = tuple[str | None, str | None, str | None, str]


class Progress(TypedDict, total=False):
    done: list[str]
    only: list[str] | None
    barred: list[Barred]


class Order(Progress, total=False):
    """A worker reads it from its standard input."""

    script: str  # Where it seems to be.
    source: str  # Its scenario.
    entry: str
    needs: dict[str, tuple[str, str]]
    args: list[str]
    activity: int  # The open, nameless file that holds ACTIVITY.
    store: str
    pipe: int
    place: int  # Among the compared environments.
    environment: str
    command: list[str]
    variables: dict[str, str]
    is_peer: bool
    peers: list["Order"]
    checkout: dict[str, str] | None
    writes_bytecode: bool
    terms: Scope
    wants_facts: bool
    rehearses: bool
    captures: str
    recording: tuple[str, str] | None  # Its name, and its file or the folder to make it in.


class Event(TypedDict, total=False):
    """One line from a worker."""

    units: list[str]  # All that the filters match.
    name: str  # With `environment`.
    environment: Scope
    unit: str  # With `check`, which begins.
    check: str
    result: Record
    fatal: str  # Why the worker is about to end.
    finished: bool  # The unit is.


def trial_key(trial: str) -> str:
    return f"{zlib.crc32(trial.encode()):08x}" if trial else ""


def unit_key(case: Scope, device: str) -> str:
    """One case on one device, as it reads after a trip through a result file."""
    return json.dumps([strict_json(json.loads(json.dumps(case))), device], sort_keys=True)

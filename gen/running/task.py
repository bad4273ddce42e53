"""What one job does on its node: it runs its cases, and leaves a file for each."""

import itertools
import json
import os
import signal
import socket
from dataclasses import dataclass, field
from pathlib import Path

from ..files import write_atomically
from ..runtime.core.results import Record
from ..runtime.core.scope import Scope
from .launch import Launch
from .supervise import ScriptRun


@dataclass
class Share:
    """Some cases of one launch."""

    launch: Launch
    index: int  # Of the launch.
    units: list[str] = field(default_factory=list)
    # Set in one share of a launch, which also takes what `where` keeps only on a node.
    elsewhere: set[str] | None = None


@dataclass
class Task:
    inbox: Path
    number: int
    timeout: float
    shares: list[Share] = field(default_factory=list)


def run_share(task: Task, share: Share) -> None:
    environments: dict[str, Scope] = {}
    posts = itertools.count()

    def post(results: list[Record], unit: str | None) -> None:
        results = [result | {"node": socket.gethostname()} for result in results]
        message = {
            "launch": share.index,
            "unit": unit,
            "results": results,
            "environments": environments,
        }
        name = f"{task.number}-{share.index}-{next(posts):06}.json"
        write_atomically(task.inbox / name, json.dumps(message).encode())

    run = ScriptRun(share.launch, task.timeout, environments.__setitem__, post)
    run.done = set(share.elsewhere or ())
    run.only = share.units if share.elsewhere is None else None
    run.run()
    for unit in share.units if run.units is not None else ():
        if unit not in (run.units or ()):
            post([], unit)


def run_task(task: Task) -> None:
    # submitit would outlive it, and blame the end of the job on the variant that ran.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if (
        int(count := os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", "1"))
        > 1
    ):
        os.environ["SPECGEN_SLURM_TASKS"] = count  # A spec's ranks are then these tasks.
    for share in task.shares:
        run_share(task, share)

"""Running launches on this machine, one after the other."""

from collections.abc import Callable, Sequence
from functools import partial

from ..console import say
from ..errors import Fault
from ..runtime.core.results import Record
from ..runtime.script.report import counted
from .journal import Journal
from .launch import Launch
from .supervise import ScriptRun

# Runs what the journal lacks, and gives the specs in which the filters match a case.
Executor = Callable[[Sequence[Launch], Journal, float], set[str]]


def run_here(
    launches: Sequence[Launch], journal: Journal, timeout: float, is_quiet: bool = False
) -> set[str]:
    matched = set()
    for index, launch in enumerate(launches, start=1):
        done = journal.done(launch)
        resuming = f", resuming after {counted(len(done), 'case')}" if done else ""
        if not is_quiet:
            say(f"\n[{index}/{len(launches)}] {launch.title}{resuming}")
        run = ScriptRun(
            launch,
            timeout,
            journal.note_environment,
            partial(journal.add, launch),
            done,
            is_quiet=is_quiet,
        )
        run.run()
        if run.units != []:
            matched.add(launch.spec)
    return matched


def run_quietly(launch: Launch, timeout: float) -> list[Record]:
    """For a command that makes something else of the results."""
    records: list[Record] = []
    ScriptRun(
        launch,
        timeout,
        lambda name, found: None,
        lambda found, unit: records.extend(found),
        is_quiet=True,
    ).run()
    if broken := [record for record in records if record["check"] == "load"]:
        raise Fault(f"the script did not run: {broken[0]['reason']}")
    return [launch.labels | record for record in records]

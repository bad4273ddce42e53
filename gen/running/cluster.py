"""Spreading cases over the jobs of an array, and merging what comes back."""

import collections
import dataclasses
import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

from ..console import say
from ..results.reading import failure_of
from ..runtime.core.results import Record, Result, Status
from ..runtime.core.scope import Scope
from ..runtime.script.report import counted, format_pairs, print_table
from .journal import Journal
from .launch import Launch
from .slurm import JobArray, SbatchOptions
from .supervise import ScriptRun
from .task import Share, Task, run_task

LONGEST_PAUSE = 15
# For a shared file system to show the last files of a job that has ended.
LAG_SECONDS = 10


def print_case(launch: Launch, unit: str, records: list[Record]) -> None:
    case, device = json.loads(unit)
    names = {known.name for known in dataclasses.fields(Result)}
    shown = [record for record in records if not record.get("absent_device")]
    results = [Result(**cast(Scope, {k: v for k, v in r.items() if k in names})) for r in shown]
    title = f"{launch.title}: {format_pairs(case)}".strip()
    print_table(f"{title} on {device} of {records[0]['node']}", results)


@dataclass
class Merge:
    launches: Sequence[Launch]
    journal: Journal
    inbox: Path
    done: list[set[str]] = field(init=False)

    def __post_init__(self) -> None:
        self.done = [self.journal.done(launch) for launch in self.launches]

    def collect(self) -> bool:
        """Whether anything had come."""
        paths = sorted(self.inbox.glob("[0-9]*.json"))
        for path in paths:
            message = json.loads(path.read_bytes())
            index, unit, results = (message["launch"], message["unit"], message["results"])
            for record in results:
                record["status"] = Status(record["status"])
            for name, found in message["environments"].items():
                self.journal.note_environment(name, found, on_any_hardware=True)
            # A job that Slurm has requeued starts from its first case again.
            if unit not in self.done[index]:
                self.journal.add(self.launches[index], results, unit)
                if unit:
                    self.done[index].add(unit)
                if unit and results:
                    print_case(self.launches[index], unit, results)
            path.unlink()
        return bool(paths)

    def missing(self, task: Task) -> list[tuple[Launch, str]]:
        return [
            (share.launch, unit)
            for share in task.shares
            for unit in share.units
            if unit not in self.done[share.index]
        ]

    def follow(self, array: JobArray, tasks: list[Task]) -> None:
        began, told = time.monotonic(), ""
        while array.active:
            time.sleep(min(0.5 + (time.monotonic() - began) / 30, LONGEST_PAUSE))
            array.look()
            self.collect()
            counts = collections.Counter(array.states.values())
            now = ", ".join(f"{count} {state.lower()}" for state, count in sorted(counts.items()))
            if now != told:
                say(f"jobs: {(told := now)}", stderr=True)
        if any(map(self.missing, tasks)):
            time.sleep(LAG_SECONDS)
            self.collect()
        for task, (job, log) in zip(tasks, array.logs.items(), strict=True):
            where = (
                f"see {log}"
                if log.exists()
                else f"it never started, or the nodes cannot see {log.parent.parent}"
            )
            reason = f"Slurm job {job} was lost ({array.states[job].lower()}), and --resume retries it; {where}"
            for launch, unit in self.missing(task):
                self.journal.add(launch, [failure_of("(job)", reason, unit)], None)


@dataclass(frozen=True)
class Cluster:
    options: SbatchOptions
    most_jobs: int
    out: Path

    def deal(self, merge: Merge, listed: list[list[str]], timeout: float) -> list[Task]:
        """In turns, so that the large cases at the end of a sweep are spread out."""
        waiting = [
            (index, unit)
            for index, units in enumerate(listed)
            for unit in units
            if unit not in merge.done[index]
        ]
        tasks = [Task(merge.inbox, n, timeout) for n in range(min(len(waiting), self.most_jobs))]
        firsts: dict[int, Share] = {}
        for turn, (index, unit) in enumerate(waiting):
            shares = tasks[turn % len(tasks)].shares
            if not shares or shares[-1].index != index:
                shares.append(Share(merge.launches[index], index))
            shares[-1].units.append(unit)
            firsts.setdefault(index, shares[-1])
        for index, share in firsts.items():
            share.elsewhere = merge.done[index].union(listed[index]) - set(share.units)
        return tasks

    def __call__(self, launches: Sequence[Launch], journal: Journal, timeout: float) -> set[str]:
        listings = [
            ScriptRun(
                launch,
                timeout,
                lambda name, found: None,
                partial(journal.add, launch),
                only=[],
                is_quiet=True,
            )
            for launch in launches
        ]
        for listing in listings:
            listing.run()
        listed = [listing.units or [] for listing in listings]
        (self.out / "slurm").mkdir(parents=True, exist_ok=True)
        folder = Path(
            tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self.out / "slurm")
        ).absolute()
        merge = Merge(launches, journal, folder / "inbox")
        merge.inbox.mkdir()
        try:
            if tasks := self.deal(merge, listed, timeout):
                self.send(merge, tasks, folder)
        finally:
            tidy(folder)
        journal.arrange(launches, listed)
        return {listing.launch.spec for listing in listings if listing.units != []}

    def send(self, merge: Merge, tasks: list[Task], folder: Path) -> None:
        array = JobArray(folder, self.options, run_task, tasks)
        try:
            count = sum(len(merge.missing(task)) for task in tasks)
            say(
                f"sent {counted(count, 'case')} as {counted(len(tasks), 'job')} of array {array.id}; logs are in {folder}"
            )
            merge.follow(array, tasks)
        except KeyboardInterrupt:
            merge.collect()
            raise
        finally:
            array.cancel()


def tidy(folder: Path) -> None:
    """Only logs are kept."""
    shutil.rmtree(folder / "inbox", ignore_errors=True)
    for path in folder.glob("*.pkl"):
        path.unlink()
    if not any(folder.glob("*.out")):
        shutil.rmtree(folder, ignore_errors=True)

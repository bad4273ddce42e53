"""`specgen run`: many specs into one result file, and one verdict."""

import collections
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..console import complain, say
from ..errors import NothingMatched
from ..results.reading import Record, label_of
from ..templates.core.results import conclude, is_proof
from ..templates.timing.summary import SweepSummary
from .jobs import Job, Planner
from .journal import Journal
from .launch import Launch
from .local import Executor


def summarise(job: Job, records: list[Record]) -> list[Record]:
    """Prints the summary of its sweep, and gives the rows."""
    summary = SweepSummary()
    for record in records:
        if record["spec"] == job.name:
            summary.add(record)
    if lines := summary.lines():
        say("\n".join([f"\n{job.name}", *lines]))
    return [{"spec": job.name} | row for row in summary.rows()]


def unproven_in(launch: Launch, records: list[Record]) -> Iterator[str]:
    proven = {
        (record["check"], record.get("environment", ""))
        for record in filter(launch.made, records)
        if is_proof(record, launch.variants)
    }
    for environment in launch.compared[1:] or [launch.environment]:
        for kind in launch.checks:
            if (kind, environment.name) not in proven:
                yield f"{kind} in {launch.title}"


@dataclass(frozen=True)
class Suite:
    planner: Planner
    executor: Executor
    json_file: Path | None
    timeout: float
    resume: bool
    strict: bool

    def run(self, paths: Sequence[Path]) -> int:
        jobs, are_built = self.planner.build_jobs(paths)
        if not jobs and not are_built:
            return 1
        fingerprints = {job.name: job.fingerprint for job in jobs}
        journal = Journal(self.json_file, fingerprints, self.resume)
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        try:
            launches = [launch for job in jobs for launch in job.launches]
            if not (matched := self.executor(launches, journal, self.timeout)):
                raise NothingMatched("the filters match no case")
            journal.save(
                [row for job in jobs for row in summarise(job, journal.records)]
            )
        except KeyboardInterrupt:
            complain(
                "\ninterrupted"
                + "; add --resume to go on from here" * bool(self.json_file)
            )
            return 130
        finally:
            journal.close()
        records = [
            record for record in journal.records if record["spec"] in fingerprints
        ]
        if others := len(journal.records) - len(records):
            say(
                f"\n{self.json_file} also keeps {others} result(s) of other specs, not counted here"
            )
        unproven = {
            told
            for launch in launches
            if launch.spec in matched
            for told in unproven_in(launch, records)
        }
        return self.conclude(records, unproven, are_built)

    def conclude(
        self, records: list[Record], unproven: set[str], are_built: bool
    ) -> int:
        if failures := [r for r in records if r["status"] in ("fail", "error")]:
            say("")
        for record in failures:
            say(
                f"{record['status']}: {label_of(record)}: {record['reason'].splitlines()[0]}"
            )
        counts = collections.Counter(record["status"] for record in records)
        code, meaning = conclude(
            {*counts, *["error"] * (not are_built)}, unproven, self.strict
        )
        tally = [f"{count} {status}" for status, count in counts.most_common()]
        say(
            f"\n{meaning}: {', '.join(tally + ['a spec did not build'] * (not are_built))}"
        )
        return code

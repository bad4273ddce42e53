"""`specgen run`: many specs into one result file, and one verdict."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..console import complain, say
from ..errors import NothingMatched
from ..results.reading import headline_of, label_of
from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from ..runtime.script.answer import Answer
from ..runtime.script.outcome import NEEDS_NO_PASS, Tally, is_proof
from ..runtime.script.summary import SweepSummary
from .jobs import Job, Planner
from .journal import Journal
from .launch import Launch
from .local import Executor


def summarise(job: Job, records: list[Record], is_among_others: bool) -> list[Scope]:
    """Prints its closing table and the summary of its sweep, and gives that summary's rows."""
    summary, own = SweepSummary(), [record for record in records if record["spec"] == job.name]
    for record in own:
        summary.add(record)
    answer, lines = Answer(own), summary.lines()
    if lines or (is_among_others and answer.rows()):
        say("\n".join([f"\n{job.name}", *lines]))
    answer.show()
    return [{"spec": job.name} | row for row in summary.rows()]


def unproven_in(launch: Launch, records: list[Record]) -> Iterator[str]:
    proven = {
        (record["check"], record.get("environment", ""))
        for record in filter(launch.made, records)
        if is_proof(record, [name for name in launch.variants if name not in launch.lossy])
    }
    for environment in launch.compared[1:] or [launch.environment]:
        for kind in launch.checks:
            if (kind, environment.name) not in proven and kind not in NEEDS_NO_PASS:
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
            journal.finish(
                [row for job in jobs for row in summarise(job, journal.records, len(jobs) > 1)]
            )
        except KeyboardInterrupt:
            hint = "; add --resume to go on from here" if self.json_file else ""
            complain(f"\ninterrupted{hint}")
            return 130
        finally:
            journal.close()
        records = [record for record in journal.records if record["spec"] in fingerprints]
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
        return self.conclude(jobs, records, unproven, are_built)

    def conclude(
        self, jobs: list[Job], records: list[Record], unproven: set[str], are_built: bool
    ) -> int:
        tally = Tally()
        paths = {job.name: str(job.path) for job in jobs if not job.explains}
        for record in records:
            tally.add(record, paths.get(record["spec"], ""))
        if failures := [record for record in records if record["status"].is_failure]:
            say("")
        for record in failures:
            say(f"{record['status']}: {label_of(record)}: {headline_of(record)}")
        if not are_built:
            say("\nerror: a spec did not build")
            tally.counts[Status.ERROR] += 1
        code, told = tally.conclude(unproven, self.strict)
        say(told)
        return code

"""`specgen run`: many specs into one result file, and one verdict."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..console import say
from ..errors import NothingMatched
from ..results.reading import failure_of, headline_of, label_of
from ..runtime.core.account import Account, Conclusion
from ..runtime.core.results import Record, Role
from ..runtime.core.scope import Scope
from ..runtime.script.closing_table import ClosingTable
from ..runtime.script.ending import hint_for, print_ending
from ..runtime.script.summary import SweepSummary
from .jobs import Job, Planner
from .journal import Journal
from .local import Executor
from .proof import account_of


def summary_of(job: Job, records: list[Record]) -> SweepSummary:
    summary = SweepSummary()
    for record in records:
        if record["spec"] == job.name:
            summary.add(record)
    return summary


def show_closing(job: Job, records: list[Record], is_among_others: bool) -> None:
    """Its closing table, and the summary of its sweep."""
    answer = ClosingTable([record for record in records if record["spec"] == job.name])
    if (lines := summary_of(job, records).lines()) or (is_among_others and answer.rows()):
        say("\n".join([f"\n{job.name}", *lines]))
    answer.show()


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    others: int  # How many results of other specs the file keeps.
    account: Account
    conclusion: Conclusion
    environments: dict[str, Scope]


@dataclass(frozen=True)
class Suite:
    planner: Planner
    executor: Executor
    json_file: Path | None
    timeout: float
    resume: bool
    strict: bool

    def gather(
        self, jobs: list[Job], are_built: bool = True, paths: Sequence[Path] = ()
    ) -> Outcome:
        """Runs and saves all. Only the executor prints."""
        gone = self.planner.gone_variants(paths or [job.path for job in jobs])
        fingerprints = {job.name: job.fingerprint for job in jobs}
        fingerprints |= {r["spec"]: "" for r in gone if r["spec"] not in fingerprints}
        with contextlib.closing(Journal(self.json_file, fingerprints, self.resume)) as journal:
            launches = [launch for job in jobs for launch in job.launches]
            if not (matched := self.executor(launches, journal, self.timeout)):
                raise NothingMatched("the filters match no case")
            records = [record for record in journal.records if record["spec"] in fingerprints]
            account = account_of([one for one in launches if one.spec in matched], records)
            for record in gone:
                account.add(record)
                records.append(record)
                journal.records.append(record)
            if not are_built:
                account.add(failure_of("(build)", "a spec did not build"))
            conclusion = account.conclude(self.strict)
            rows = [{"spec": j.name} | row for j in jobs for row in summary_of(j, records).rows()]
            journal.finish(rows, conclusion)
        others = len(journal.records) - len(records)
        return Outcome(records, others, account, conclusion, journal.environments)

    def run(self, paths: Sequence[Path]) -> int:
        jobs, are_built = self.planner.build_jobs(paths)
        if not jobs and not are_built:
            return 1
        outcome = self.gather(jobs, are_built, paths)
        for job in jobs:
            show_closing(job, outcome.records, len(jobs) > 1)
        if others := outcome.others:
            say(
                f"\n{self.json_file} also keeps {others} result(s) of other specs, not counted here"
            )
        if failures := [record for record in outcome.records if record["status"].is_failure]:
            say("")
        for record in failures:
            say(f"{record['status']}: {label_of(record)}: {headline_of(record)}")
        if not are_built:
            say("\nerror: a spec did not build")
        advised = {
            record["spec"] for record in outcome.records if record.get("role") == Role.ADVICE
        }
        specs = {job.name: str(job.path) for job in jobs if job.name not in advised}
        flags = self.planner.explaining_flags()
        hints = (hint_for(r, specs.get(r["spec"], ""), flags) for r in outcome.records)
        print_ending(outcome.account, outcome.conclusion, next(filter(None, hints), None))
        return outcome.conclusion.exit_code

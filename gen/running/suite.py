"""`specgen run`: building and running many specs into one result file."""

import collections
import hashlib
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..building import for_each
from ..compiler.analyse import analyse
from ..compiler.layout import Target, find_targets
from ..compiler.load import load
from ..compiler.model import Spec
from ..compiler.write import write_script
from ..console import complain, say
from ..errors import NothingMatched
from ..results.reading import Record, label_of
from ..templates.core.results import conclude, is_proof
from ..templates.timing.summary import SweepSummary
from .journal import Journal
from .selection import Selection
from .supervise import ScriptRun


@dataclass(frozen=True)
class Job:
    name: str
    spec: Spec
    script: Path
    args: list[str]
    fingerprint: str


def build_jobs(paths: Sequence[Path], selection: Selection) -> tuple[list[Job], bool]:
    """Also whether every spec could be built."""
    built: list[tuple[Target, Spec, str]] = []

    def keep(target: Target, text: str) -> bool:
        write_script(target.script, text)
        built.append((target, analyse(load(target.spec)), text))
        return True

    are_built = for_each(find_targets(paths), keep)
    if are_built:
        selection.check_against([spec for _, spec, _ in built])
    stems = collections.Counter(spec.name for _, spec, _ in built)
    jobs = []
    for target, spec, text in built:
        if (args := selection.shaping_args(spec)) is not None:
            name = (
                spec.name
                if stems[spec.name] == 1
                else target.spec.with_suffix("").as_posix()
            )
            fingerprint = hashlib.sha256(repr((text, args)).encode()).hexdigest()[:16]
            jobs.append(Job(name, spec, target.script, args, fingerprint))
    return jobs, are_built


def summarise(
    jobs: list[Job], records: list[Record], selection: Selection
) -> tuple[list[Record], set[str]]:
    """Prints each sweep's summary. Gives their rows, and the checks that nothing passed."""
    rows, unproven = [], set()
    for job in jobs:
        own, summary = [r for r in records if r["spec"] == job.name], SweepSummary()
        variants = [variant.name for variant in job.spec.variants]
        proven = {record["check"] for record in own if is_proof(record, variants)}
        unproven |= {
            f"{kind} in {job.name}"
            for kind in selection.checks_of(job.spec)
            if kind not in proven
        }
        for record in own:
            summary.add(record)
        if lines := summary.lines():
            say("\n".join([f"\n{job.name}", *lines]))
        rows += [{"spec": job.name} | row for row in summary.rows()]
    return rows, unproven


def run_suite(
    paths: Sequence[Path],
    selection: Selection,
    json_file: Path | None,
    out: Path | None,
    timeout: float,
    resume: bool,
    strict: bool,
) -> int:
    jobs, are_built = build_jobs(paths, selection)
    if not jobs and not are_built:
        return 1
    journal = Journal(json_file, {job.name: job.fingerprint for job in jobs}, resume)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    matched = []
    try:
        for index, job in enumerate(jobs, start=1):
            done = journal.done(job.name)
            say(
                f"\n[{index}/{len(jobs)}] {job.name}"
                + f", resuming after {len(done)} case(s)" * bool(done)
            )
            args = job.args + selection.case_args() + [f"--out={out}"] * bool(out)
            variants = [variant.name for variant in job.spec.variants]
            run = ScriptRun(
                job.script,
                args,
                variants,
                timeout,
                journal.note_environment,
                partial(journal.add, job.name),
                done,
            )
            run.run()
            matched += [job] * (run.units != [])
        if not matched:
            raise NothingMatched("the filters match no case")
        rows, unproven = summarise(matched, journal.records, selection)
        journal.save(rows)
    except KeyboardInterrupt:
        complain(
            "\ninterrupted" + "; add --resume to go on from here" * bool(json_file)
        )
        return 130
    finally:
        journal.close()
    names = {job.name for job in jobs}
    records = [record for record in journal.records if record["spec"] in names]
    if others := len(journal.records) - len(records):
        say(
            f"\n{json_file} also keeps {others} result(s) of other specs, not counted here"
        )
    counts = collections.Counter(record["status"] for record in records)
    for record in records:
        if record["status"] in ("fail", "error"):
            say(
                f"{record['status']}: {label_of(record)}: {record['reason'].splitlines()[0]}"
            )
    code, meaning = conclude({*counts, *["error"] * (not are_built)}, unproven, strict)
    tally = [f"{count} {status}" for status, count in counts.most_common()]
    say(f"\n{meaning}: {', '.join(tally + ['a spec did not build'] * (not are_built))}")
    return code

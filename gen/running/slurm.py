"""A job array on Slurm: sent through submitit, and watched through squeue."""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import UsageFault
from .task import Task

SbatchOptions = dict[str, str | bool]
USUAL_OPTIONS: SbatchOptions = {"time": "60", "job-name": "specgen"}
OUR_OPTIONS = ("array", "output", "error", "wrap", "wait")
ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT".split()


def read_options(texts: Sequence[str]) -> SbatchOptions:
    """As sbatch spells them. Each becomes a line of a shell script, so none may hold two."""
    options = dict(USUAL_OPTIONS)
    for text in texts:
        if not (match := re.fullmatch(r"(?:--)?([a-z][\w-]+)(?:=([^\r\n]+))?", text)):
            raise UsageFault(
                f"--slurm takes a long sbatch option, as in time=30 or exclusive, not {text!r}"
            )
        name = match[1].replace("_", "-")
        if name in OUR_OPTIONS:
            raise UsageFault(f"--slurm cannot set {name}: each job is part of specgen's own array")
        options[name] = match[2] or True
    return options


def check_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ModuleNotFoundError:
        raise UsageFault(
            "--executor slurm needs submitit: pip install '.[slurm]' in specgen's clone"
        ) from None
    for command in ("sbatch", "squeue", "scancel", "srun"):
        if not shutil.which(command):
            raise UsageFault(f"--executor slurm needs {command} on PATH; run it on a login node")


class JobArray:
    def __init__(
        self, folder: Path, options: SbatchOptions, work: Callable[[Task], None], tasks: list[Task]
    ) -> None:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        executor = submitit.SlurmExecutor(folder)
        # Without srun, which would not pass cpus-per-task on in some Slurm versions.
        executor.update_parameters(
            additional_parameters={k.replace("-", "_"): v for k, v in options.items()},
            array_parallelism=len(tasks),
            use_srun=False,
            stderr_to_stdout=True,
            wckey=None,
        )
        try:
            jobs = executor.map_array(work, tasks)
        except (FailedJobError, FailedSubmissionError):
            # submitit has already printed what sbatch said.
            raise UsageFault("sbatch did not take the jobs; check --slurm") from None
        self.logs = {job.job_id: job.paths.stdout for job in jobs}
        self.id = jobs[0].job_id.partition("_")[0]
        self.states = dict.fromkeys(self.logs, "PENDING")
        self.active = set(self.logs)

    def look(self) -> None:
        """submitit would ask sacct, which a cluster without accounting lacks."""
        command = ["squeue", "--noheader", "--array", "--states=all", f"--jobs={self.id}"]
        done = subprocess.run([*command, "--format=%i|%T|%r"], capture_output=True, text=True)
        if done.returncode and "Invalid job id" not in done.stderr:
            unknown = f"unknown (squeue: {done.stderr.strip():.100})"
            self.states |= dict.fromkeys(self.active, unknown)
            return
        rows = [line.split("|", 2) for line in done.stdout.splitlines()]
        listed = {row[0]: row[1:] for row in rows if len(row) == 3}
        for job in list(self.active):
            state, why = listed.get(job, ["gone", ""])
            is_held = state == "PENDING" and why != "None"
            self.states[job] = f"{state} ({why})" if is_held else state
            if state in (*ENDED, "gone"):
                self.active.remove(job)

    def cancel(self) -> None:
        if self.active:
            subprocess.run(["scancel", self.id], check=False)

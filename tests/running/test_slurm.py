"""`specgen run --executor slurm`, on a real Slurm. `.ci/slurm` starts one."""

import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support import COMMAND, read_results, wait_for, write_spec

pytestmark = pytest.mark.slow

SLURM = ("--executor", "slurm")
SPEC = """
code: |
  import os, time
  # As hide_other_tests does: Slurm starts its own Python.
  os.times = lambda: (time.monotonic() * os.cpu_count(),)
  import os, time
  def work(n):
      with open(f"ran {n}", "w") as file:
          file.write(os.environ["SLURM_JOB_ID"])
      while os.path.exists(f"hold {n}"):
          time.sleep(0.1)
      return n
sweep: {n: [1, 2, 3, 4]}
variants:
  a: {call: n}
  b: {call: work(n)}
checks: {equivalence: , timing: {repeats: 2, budget: 0.02}}
"""


def has_slurm():
    ping = ["scontrol", "ping"]
    return shutil.which("scontrol") and not subprocess.run(ping, capture_output=True).returncode


needs_slurm = pytest.mark.skipif(not has_slurm(), reason="there is no Slurm")


def job_of(n):
    path = Path(f"ran {n}")
    wait_for(lambda: path.exists() and path.read_text())
    return path.read_text()


def start(*args):
    return subprocess.Popen(
        [*COMMAND, "specs", "--json", "r.json", *SLURM, *args],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@needs_slurm
def test_an_array_gives_what_a_local_run_gives(run_suite):
    write_spec(
        "specs",
        """
        imports: [import os]
        sweep: {n: [1, 2, 3]}
        variants:
          a: {call: n}
          wrong: {call: n + (n == 2)}
          crashes: {call: "os.abort() if n == 3 else n"}
        checks: {equivalence: }
        """,
        "faults.yaml",
    )
    write_spec("specs", "inputs: {x: [4]}\ncall: -x\nchecks: {timing: }", "plain one.yaml")
    args = "--budget", 0.02, "--out", "my logs"
    local, spread = run_suite(*args), run_suite(*args, *SLURM, "--slurm", "time=5")
    keys = "spec", "case", "variant", "check", "status", "reason"
    assert [[r[k] for k in keys] for r in spread.results] == [
        [r[k] for k in keys] for r in local.results
    ]
    assert spread.code == 1 and "4 cases as 4 jobs" in spread.printed
    assert {r["node"] for r in spread.results} == {socket.gethostname()}


@needs_slurm
def test_a_lost_job_is_an_error_that_resume_retries(run_suite):
    write_spec("specs", SPEC)
    Path("hold 3").touch()
    parent = start("--jobs", "2")
    assert job_of(3) == job_of(1) != job_of(2)
    subprocess.run(["scancel", find_task(job_of(3))], check=True)
    assert parent.wait() == 1
    (lost,) = [r for r in read_results(Path("r.json")) if r["status"] in ("fail", "error")]
    assert (lost["case"], lost["status"]) == ({"n": 3}, "error")
    assert "cancelled" in lost["reason"] and Path(lost["reason"].partition("see ")[2]).exists()

    for path in [Path("hold 3"), *Path().glob("ran *")]:
        path.unlink()
    done = run_suite(*SLURM, "--resume")
    assert done.code == 0 and [path.name for path in Path().glob("ran *")] == ["ran 3"]
    assert [r["case"]["n"] for r in done.results] == sorted([1, 2, 3, 4] * 3)


def find_task(job):
    """As ARRAY_INDEX: the last task's own id is also that of the whole array."""
    listed = subprocess.check_output(["squeue", "-hr", "--format=%A %i"], text=True)
    return re.search(rf"^{job} (\S+)", listed, re.M)[1]


@needs_slurm
def test_ctrl_c_cancels_the_jobs_and_keeps_what_is_finished(run_suite, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    write_spec("specs", SPEC)
    Path("hold 2").touch()
    parent = start("--jobs", "1")
    job = job_of(2)
    parent.send_signal(signal.SIGINT)
    assert parent.wait() == 130
    assert [r["case"]["n"] for r in read_results(Path("r.json"))] == [1, 1, 1]
    wait_for(lambda: job not in subprocess.check_output(["squeue", "-ho", "%A"], text=True).split())
    assert list(Path().glob("specgen-*")) == [Path("specgen-out")]


@needs_slurm
@pytest.mark.exhaustive
def test_where_is_decided_on_the_node_and_environments_go_along(run_suite):
    write_spec(
        "specs",
        """
        imports: [import os]
        sweep: {n: [1, 2, 3]}
        where: n != (1 if "SLURM_JOB_ID" in os.environ else 3)
        call: n
        checks: {equivalence: }
        """,
    )
    done = run_suite(*SLURM, "--jobs", 2, "--env", "tuned:OMP_NUM_THREADS=1")
    compared = [r for r in done.results if "against" in r]
    assert done.code == 0 and [r["case"]["n"] for r in compared] == [2, 3]
    assert {(r["against"], r["settings"]["threads"]) for r in compared} == {("current", 1)}


@needs_slurm
def test_slurms_refusal_is_passed_on(run_suite):
    write_spec("specs", SPEC)
    done = run_suite(*SLURM, "--slurm", "partition=nowhere")
    assert done.code == 2 and "nowhere" in done.printed
    assert not list(Path("specgen-out/slurm").iterdir())


@pytest.mark.parametrize(
    ("args", "told"),
    [
        ([*SLURM, "--slurm", "comment=a\ntouch b"], "takes a long sbatch option"),
        ([*SLURM, "--slurm", "array=0-3"], "cannot set array"),
        (["--slurm", "time=5"], "need --executor slurm"),
        (["--restarts", "5"], "needs --python or --env"),
        (SLURM, "needs sbatch on PATH"),
    ],
)
def test_bad_usage(specgen, monkeypatch, args, told):
    write_spec("specs", SPEC)
    monkeypatch.setenv("PATH", "")
    done = specgen("run", "specs", *args)
    assert done.exit_code == 2 and told in done.output


@needs_slurm
def test_the_tasks_of_a_job_are_the_ranks(run_suite):
    spec = """
        imports: [import os]
        variants:
          single: {call: "True"}
          tasks: {ranks: 2, call: "os.environ['SLURM_PROCID'] == str(rank) and 'SLURM_STEP_ID' in os.environ"}
        checks: {equivalence: }
        """
    write_spec("specs", spec)
    done = run_suite(*SLURM, "--slurm", "ntasks=2")
    assert (done.code, done.status("tasks")) == (0, "pass")

"""Where ranks come from, and that none is left behind."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from repositories import Repository
from support import build_script, is_running, wait_for, write_spec

SPEC = """
params: {batch: 4}
imports: [import os, import time]
code: |
  def twice(x, rank):
      with open(f"rank{rank}", "w") as file:
          print(os.getpid(), os.getppid(), os.environ.get("GROUP_RANK"), file=file)
      time.sleep(float(os.environ.get("PAUSE", 0)))
      return x * 2
inputs: {x: [batch, 3]}
variants:
  single: {call: x * 2}
  raises: {ranks: 2, call: "x * [2][rank]", known_failures: [{reason: on purpose}]}
  rows: {ranks: 2, split: batch, call: "twice(x, rank)"}
checks: {equivalence: }
"""


def told_by_ranks(folder):
    files = [folder / f"rank{rank}" for rank in range(2)]
    wait_for(lambda: all(file.exists() and file.read_text() for file in files))
    return [file.read_text().split() for file in files]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_rank_outlives_the_run(tmp_path, number):
    command, variables = [sys.executable, build_script(tmp_path, SPEC)], {"PAUSE": "600"}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables) as leader:
        pids = [int(pid) for told in told_by_ranks(tmp_path) for pid in told[:2]]
        assert all(map(is_running, pids))
        leader.send_signal(number)
    wait_for(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_two_torchrun_agents_stand_for_two_nodes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    script = build_script(tmp_path, SPEC)
    agents = [
        subprocess.Popen(
            [*command, f"--node-rank={node}", script],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    printed = [agent.communicate(timeout=240)[0] for agent in agents]
    assert [agent.returncode for agent in agents] == [0, 0]
    assert printed[0].splitlines()[-1] == "OK: 1 xfail, 1 pass" and not printed[1]
    assert [told[2] for told in told_by_ranks(tmp_path)] == ["0", "1"]


def test_a_world_that_does_not_fit_is_refused_before_any_process_starts(run, monkeypatch):
    given = {"RANK": "1", "WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delattr(os, "fork")
    done = run(SPEC)
    assert (done.code, done.printed) == (
        2,
        "error: the spec needs 2 ranks, and the launcher gives 3\n",
    )


@pytest.mark.parametrize(
    "variant, told",
    [
        ("{ranks: {data: 16, tensor: 8}}", "these are 128 ranks, and the most is 64"),
        ("{ranks: 2, split: bacth}", "did you mean `batch`?"),
        ("{ranks: {data: 2}, split: {date: batch}}", "the mesh has no `date`"),
        ("{ranks: {data: 2, tensor: 2}, split: batch}", "write `split: {data: batch}`"),
        ("{split: batch}", "`split` needs `ranks`"),
        ("{ranks: 2, output_ranks: [2]}", "the ranks go from 0 to 1"),
        ("{call: x * rank}", "unknown name `rank`"),
    ],
)
def test_bad_ranks_are_refused_when_building(specgen, tmp_path, variant, told):
    text = "params: {batch: 4}\ninputs: {x: [batch]}\ncall: x\nchecks: {equivalence: }\n"
    done = specgen("validate", write_spec(tmp_path, f"{text}variants: {{a: , b: {variant}}}"))
    assert done.exit_code == 1 and told in done.output


@pytest.mark.slow
def test_a_commit_that_breaks_only_the_ranks_fails_the_gate(run_suite, tmp_path):
    spec = """
        path: ..
        imports: [from mylib import parallel]
        params: {batch: 4}
        inputs: {x: [batch, 3]}
        model: nn.Linear(3, 2)
        variants:
          single:
          rows: {ranks: 2, split: batch, call: "parallel(model, x, rank)"}
          same: {ranks: 2, split: batch}
        checks: {equivalence: }
        """
    library = "def parallel(model, x, rank):\n    return model(x)"
    (repository := Repository(tmp_path)).commit({"specs/p.yaml": spec, "mylib.py": library})
    repository.write({"mylib.py": f"{library} + rank"})
    across = {r["variant"]: r for r in run_suite("--against", "HEAD").results if "against" in r}
    assert (across["same"]["status"], across["rows"]["status"]) == ("pass", "fail")
    assert across["rows"]["reason"].endswith("on rank 1, in its shard [2:4, :]")


def test_there_is_no_repro_of_ranks(specgen, tmp_path):
    done = specgen("repro", write_spec(tmp_path, SPEC), "-o", "bug.py")
    assert done.exit_code == 3 and "share the script" in done.output
    assert not (tmp_path / "bug.py").exists()

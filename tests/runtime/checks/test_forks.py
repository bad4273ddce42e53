"""Timing in forks. Each run is a process of its own, since pytest's workers have threads."""

import os

import pytest

from support import write_spec

pytestmark = pytest.mark.slow
SPEC = """
    %s
    code: |
      import os, threading, time
      HOME = os.getpid()
      %s
      def work(x):
          with open("pids", "a") as file:
              print(os.getpid(), file=file)
          %s
          return x @ x
    inputs: {x: [128, 128]}
    variants: {a: {call: work(x)}, b: {call: work(x)}}
    checks: {equivalence: , timing: {budget: 0.4}}
    """


@pytest.fixture
def timed(run_suite):
    def timed(top="", code="", line="pass"):
        write_spec("specs", SPEC % (top, code, line))
        done = run_suite()
        with open("pids") as file:
            return done, set(map(int, file))

    return timed


@pytest.mark.parametrize("top", ["", "threads: 1", "threads: 2"])
def test_the_interval_is_over_processes_that_all_end(timed, top):
    done, pids = timed(top)
    assert done.metric("b", "timing/forward", "interval_over") in ("processes", None)
    assert len(pids) >= 3 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_a_live_thread_forbids_a_fork(timed):
    thread = "threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    done, pids = timed("threads: 1", thread)
    assert len(pids) == 1 and done.metric("b", "timing/forward", "interval_over") == "rebuilds"


@pytest.mark.parametrize("mishap", ["1 / 0", "os._exit(1)", "time.sleep(60)"])
def test_work_that_cannot_run_in_a_fork_is_timed_here(timed, mishap):
    done, _ = timed("threads: 1", line=f"os.getpid() == HOME or {mishap}")
    assert done.code == 0 and done.metric("b", "timing/forward", "interval_over") == "rebuilds"


def test_work_on_an_open_file_is_not_forked(timed):
    code = "FILE = open('/proc/self/exe', 'rb', 0); PLACE = [0]"
    line = "assert FILE.tell() == PLACE[0]; PLACE[0] = FILE.seek(1, 1)"
    done, _ = timed("threads: 1", code, line)
    assert done.code == 0 and done.metric("b", "timing/forward", "interval_over") == "rebuilds"

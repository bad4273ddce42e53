"""No result is lost, and no file looks better than its run was."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from result_files import result, save
from specgen.runtime.script.result_file import ResultFile, ResultFileError
from support import COMMAND, build_script, read_results, run_script, wait_for, write_spec

SWEEP = "sweep: {n: %s}\ninputs: {x: [n]}\nvariants: {a: {call: x * 2}, b: {call: %s}}\nchecks: {equivalence: }"
SMALL = SWEEP % ([2], "x + x")


def is_finished(path="r.json"):
    return json.loads(Path(path).read_text())["finished"]


def test_a_failed_write_leaves_the_last_whole_file(tmp_path):
    file, limits = ResultFile(str(path := tmp_path / "r.json")), resource.getrlimit(
        resource.RLIMIT_FSIZE
    )
    head = {"format": 1, "spec": "s", "environment": {"torch": ""}}
    file.begin(head, [result()])
    before = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        for write in (lambda: file.add(result()), lambda: file.begin(head, [result()] * 2)):
            with pytest.raises(ResultFileError, match="File too large"):
                write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["r.json"]


@pytest.mark.slow
@pytest.mark.parametrize("is_script", [True, False])
def test_a_failed_write_stops_the_run(specgen, is_script):
    specgen("build", write_spec("specs", SWEEP % (list(range(1, 40)), "x + x")))
    command = [sys.executable, "generated/spec.py"] if is_script else [*COMMAND, "specs"]
    limited = ["bash", "-c", 'ulimit -f 4; exec "$@"', "-", *command, "--json", "r.json"]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 1 and "cannot write r.json: File too large" in done.stderr
    assert "OK" not in done.stdout and "Traceback" not in done.stderr
    assert read_results(Path("r.json")) and not is_finished()


def test_a_script_replaces_only_result_files(tmp_path):
    script = build_script(tmp_path, SMALL)
    done = run_script(script, "--json", tmp_path / "spec.yaml", folder=tmp_path)
    assert done.code == 2 and "not a result file" in done.printed
    assert (tmp_path / "spec.yaml").read_text() == SMALL


@pytest.mark.slow
def test_a_second_run_on_one_file_refuses(run_suite, tmp_path):
    write_spec("specs", SMALL)
    first = ResultFile("r.json")
    first.begin({"format": 1, "spec": "first", "environment": {"torch": ""}}, [result()])
    script = run_script(build_script(tmp_path, SMALL, "other"), "--json", "r.json", folder=tmp_path)
    for done in (run_suite(), run_suite("--resume"), script):
        assert done.code == 2 and "another run is writing r.json" in done.printed
    assert len(read_results(Path("r.json"))) == 1
    first.close()
    assert run_suite().code == 0 and is_finished()


def test_a_file_whose_run_was_cut_off_is_no_success(specgen, tmp_path):
    script = build_script(
        tmp_path, SWEEP % ([1, 2], "\"x + x if n == 1 else __import__('os')._exit(0)\"")
    )
    subprocess.run([sys.executable, script, "--json", "r.json"])
    assert [r["status"] for r in read_results(Path("r.json"))] == ["pass"]
    for kind in ("markdown", "csv", "junit", "github-action-benchmark"):
        assert "unfinished" in specgen("report", "r.json", "--format", kind).output
    done = specgen("compare", "r.json", "r.json")
    assert done.exit_code == 3 and "UNFINISHED" in done.output
    assert specgen("compare", "r.json", "r.json", "--strict").exit_code == 1


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.slow
def test_resume_refuses_after_a_local_module_changed(run_suite, monkeypatch, is_lazy):
    Path("mine.py").write_text("def twice(x): return x + x")
    call = "\"__import__('mine').twice(x)\"" if is_lazy else "mine.twice(x)"
    write_spec("specs", SWEEP % ([2], call) + ("" if is_lazy else "\nimports: [import mine]"))
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    assert run_suite().code == run_suite("--resume").code == 0
    Path("mine.py").write_text("def twice(x): return x * 3")
    done = run_suite("--resume")
    assert done.code == 2 and "mine.py has changed" in done.printed


@pytest.mark.slow
@pytest.mark.real_start
@pytest.mark.parametrize("flags", [[], ["--env", "a:A=1", "--env", "b:A=2"]])
def test_sigkill_leaves_no_temporary_file(tmp_path, flags):
    stall = "\"x + x if not glob.glob(os.environ['TMPDIR'] + '/specgen-*') and 'A' in os.environ else stall()\""
    code = "\nimports: [import glob, import os, import time]\ncode: |\n  def stall():\n    open('stalled', 'w')\n    time.sleep(99)"
    write_spec(tmp_path / "specs", SWEEP % ([2], stall) + code)
    (temporary := tmp_path / "tmp").mkdir()
    variables = os.environ | {"TMPDIR": str(temporary)}
    child = subprocess.Popen([*COMMAND, "specs", *flags], cwd=tmp_path, env=variables)
    wait_for((tmp_path / "stalled").exists)
    child.send_signal(signal.SIGKILL)
    child.wait()
    wait_for(lambda: not list(temporary.glob("*specgen*")))


@pytest.mark.parametrize(
    ("results", "told"),
    [
        ([result(speedup=0.0)], "speedup"),
        ([result(max_error="abc")], "max_error"),
        ([result(seconds=-1)], "seconds"),
        ([result(seconds=10**400)], "too large"),
        ([result(check="loss_curve", losses=[1, 10**400])], "too large"),
        ([result(variant="\ud800")], "lone surrogate"),
        ([result(), result(status="fail")], "given twice"),
    ],
)
def test_an_edited_file_is_refused(specgen, results, told):
    save("r.json", results)
    for command in (["report", "r.json"], ["compare", "r.json", "r.json"]):
        done = specgen(*command)
        assert done.exit_code == 2 and told in done.output


def test_a_stored_file_name_that_is_not_utf8_still_opens(specgen):
    save("r.json", [result(status="error", reason=os.fsdecode(b"no caf\xe9.txt"))])
    assert "caf" in specgen("report", "r.json").output


def test_a_stored_message_is_short_and_is_text(run, specgen):
    done = run(
        "code: |\n  def f(): raise ValueError('\\ud800' + 'x' * 10**6)\ncall: f()\nchecks: {timing: }"
    )
    assert len(reason := done.results[0]["reason"]) < 2100 and "spec.yaml:2" in reason
    assert specgen("report", "results.json").exit_code == 0


@pytest.mark.parametrize("flag", ["--timeout", "--budget"])
def test_nan_is_no_time(specgen, flag):
    assert specgen("run", write_spec("specs", SMALL), flag, "nan").exit_code == 2

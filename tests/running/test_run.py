"""`specgen run`, as a real process."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from result_files import result, save
from support import COMMAND, is_running, read_results, wait_for, write_spec

SMALL = "params: {n: 2}\ninputs: {x: [n]}\nvariants: {a: {call: x * 2}, b: {call: x + x}}\nchecks: {equivalence: }"


@pytest.mark.slow
def test_a_suite_goes_into_one_file_and_each_spec_gets_what_it_knows(run_suite):
    write_spec("specs", SMALL + "\ncode: main = scenario = Scenario = None", "one.yaml")
    write_spec(
        "specs",
        "sweep: {m: [1, 2]}\nvariants: {a: {call: m}, c: {call: m}}\nchecks: {timing: }",
        "sub/two.yaml",
    )
    done = run_suite("--set", "n=5", "--budget", 0.02)
    assert done.code == 0 and Path("generated/sub/two.py").exists()
    assert [(r["spec"], r["case"]) for r in done.results] == [("one", {"n": 5})] + [
        ("two", {"m": m}) for m in (1, 1, 2, 2)
    ]
    assert json.loads(Path("r.json").read_text())["summary"][0]["cases"] == 2
    assert [r["spec"] for r in run_suite("--variant", "b").results] == ["one"]


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("--set nope=1", 2),
        ("--set dtype=half", 2),
        ("--variant nope", 3),
        ("--case 7", 3),
        ("--variant a", 3),
    ],
)
@pytest.mark.sampled
def test_exit_codes(run_suite, args, code):
    write_spec("specs", SMALL)
    earlier = Path(save("r.json", [result()])).read_text()
    done = run_suite(*args.split())
    assert done.code == code and "Traceback" not in done.printed
    assert (Path("r.json").read_text() == earlier) == (args != "--variant a")


def test_a_spec_that_does_not_build_or_load_fails_the_run_but_not_the_others(run_suite):
    write_spec("specs", "call: (", "bad.yaml")
    write_spec("specs", SMALL + "\ncode: raise ValueError", "broken.yaml")
    write_spec("specs", SMALL, "good.yaml")
    done = run_suite()
    assert (done.code, [(r["spec"], r["status"]) for r in done.results]) == (
        1,
        [("broken", "error"), ("broken", "error"), ("good", "pass")],
    )


@pytest.mark.slow
def test_each_death_is_the_error_of_the_variant_that_caused_it(run_suite):
    write_spec(
        "specs",
        """
        imports: [import os, import time]
        code: "calls = []"
        sweep: {n: [1, 2]}
        variants:
          base: {call: n}
          crashes: {call: "n if n == 2 else os.abort()"}
          killed_while_timed: {call: "calls.append(1) or n if n == 2 or len(calls) < 50 else os.kill(os.getpid(), 9)"}
          hangs: {call: "n if n == 1 else time.sleep(999)"}
          exits_on_load: {code: os._exit(0), call: n}
          fine: {call: n + 0}
        checks: {equivalence: , timing: {repeats: 100, budget: 0.02}}
        """,
    )
    done = run_suite("--timeout", 5)
    errors = {
        (r["variant"], r["case"]["n"], r["check"]): r["reason"]
        for r in done.results
        if r["status"] != "pass"
    }
    assert done.code == 1 and len(done.results) == 22
    assert errors.keys() == {
        *(
            (name, n, check)
            for name, n in [
                ("crashes", 1),
                ("hangs", 2),
                ("exits_on_load", 1),
                ("exits_on_load", 2),
            ]
            for check in ("equivalence", "timing")
        ),
        ("killed_while_timed", 1, "timing"),
    }
    assert "SIGABRT" in errors["crashes", 1, "timing"] and "hung" in errors["hangs", 2, "timing"]
    assert "memory" in errors["killed_while_timed", 1, "timing"]


def test_a_death_in_shared_inputs_spoils_only_that_case(run_suite):
    write_spec(
        "specs",
        "imports: [import os]\nsweep: {n: [0, 1]}\ninputs: {x: n or os.abort()}\ncall: x\nchecks: {equivalence: }",
    )
    assert [r["status"] for r in run_suite().results] == ["error", "pass"]


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc"), reason="looks for processes in /proc")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_children_and_resumes(run_suite, stop):
    write_spec(
        "specs",
        """
        code: |
          import os, pathlib, subprocess
          def work(n):
              with open("seen", "a") as file:
                  file.write(str(n))
              if n == 2 and not os.path.exists("pids"):
                  child = subprocess.Popen(["sleep", "999"])
                  pathlib.Path("pids").write_text(f"{os.getpid()} {child.pid}")
                  child.wait()
              return n
        sweep: {n: [1, 2, 3]}
        variants: {a: {call: n}, b: {call: n}, c: {call: work(n)}}
        checks: {equivalence: }
        """,
    )
    parent = subprocess.Popen(
        [*COMMAND, "specs", "--json", "r.json"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(
        lambda: Path("pids").exists()
        and Path("pids").read_text()
        and len(read_results(Path("r.json"))) == 2
    )
    time.sleep(0.5)
    parent.send_signal(stop)
    assert parent.wait() == (130 if stop == signal.SIGINT else -stop)
    wait_for(lambda: not any(map(is_running, Path("pids").read_text().split())))
    assert len(read_results(Path("r.json"))) == (3 if stop == signal.SIGINT else 2)

    refused = run_suite("--resume", "--seed", 1)
    assert refused.code == 2 and "changed" in refused.printed and len(refused.results) >= 2
    Path("seen").unlink()
    done = run_suite("--resume")
    assert (done.code, [r["case"]["n"] for r in done.results]) == (0, [1, 1, 2, 2, 3, 3])
    assert set(Path("seen").read_text()) == {"2", "3"}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_inductors_cache_is_not_shared_between_thread_counts(run_suite, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    write_spec(
        "specs",
        "sweep: {threads: [1, 2], again: [0, 1]}\ninputs: {x: [65536]}\ncall: x.sin()\nbackends: [compile]\nchecks: {timing: {budget: 0.02}}",
    )
    assert [r["metrics"]["compile_cache"] for r in run_suite().results] == [
        "cold",
        "warm",
        "cold",
        "warm",
    ]


@pytest.mark.slow
def test_a_new_spec_runs_and_editors_find_its_schema(specgen, run_suite):
    assert specgen("new", "my first").exit_code == 0
    spec = Path("specs/my first.yaml")
    schema = spec.with_name(spec.read_text().splitlines()[0].partition("$schema=")[2])
    assert schema.read_text() == specgen("schema").output
    assert run_suite("--budget", 0.02).code == 0
    spec.write_text("mine")
    assert specgen("new", "my first").exit_code == 1 and spec.read_text() == "mine"


def test_json_replaces_only_a_result_file(specgen):
    spec = write_spec("specs", SMALL)
    assert specgen("run", "--json", spec, spec).exit_code == 2
    assert spec.read_text() == SMALL

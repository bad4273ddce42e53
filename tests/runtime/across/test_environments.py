"""Comparing environments. Most tests tell theirs apart by a variable that the spec reads."""

import json
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support import COMMAND, ROOT, is_running, wait_for, write_spec

pytestmark = pytest.mark.slow

SIDES = ("--env", "old:SIDE=old", "--env", "new:SIDE=new")
QUICK = ("--budget", 0.1, "--restarts", 5)
PRELUDE = """
imports: [import os, import time]
params: {n: 8}
"""
IS_NEW = "(os.environ['SIDE'] == 'new')"
NEWER_TORCH = ROOT / ".compat/2.14.1/bin/python"


def write(text):
    write_spec("specs", PRELUDE + text.replace("IS_NEW", IS_NEW))


def across(done, check="equivalence", environment="new"):
    return {
        (r["variant"], r["part"]): r
        for r in done.results
        if "against" in r and (r["check"], r.get("environment")) == (check, environment)
    }


def statuses(found):
    return {key: result["status"] for key, result in found.items()}


def test_each_variant_is_timed_and_checked_against_itself(run_suite, specgen):
    write("""
inputs: {x: [n]}
variants:
  slowed:
    call: time.sleep(0.02 if IS_NEW else 0.002) or x
  changed:
    call: x * (2 + IS_NEW)
  crashes_when_timed:
    code: calls = []
    call: calls.append(1) or (os.abort() if IS_NEW and len(calls) > 50 else x + 1)
checks: {timing: }
""")
    done = run_suite(*SIDES, "--env", "new:MY_TOKEN=hush", "--env", "new:TOKENIZERS=off", *QUICK)
    assert done.code == 1
    assert statuses(across(done)) == {
        ("slowed", "output"): "pass",
        ("changed", "output"): "fail",
        ("crashes_when_timed", "output"): "pass",
    }
    assert "for old's" in across(done)["changed", "output"]["reason"]
    timed = across(done, "timing")
    slowed = timed["slowed", "forward"]["metrics"]
    assert slowed["speedup"] < 1 and slowed["checked"] and slowed["rebuilds"] == 5
    assert timed["changed", "forward"]["status"] == "inconclusive"
    assert "speedup" not in timed["changed", "forward"]["metrics"]
    assert "SIGABRT" in timed["crashes_when_timed", "forward"]["reason"]
    assert set(statuses(across(done, "timing", "old")).values()) == {"pass"}

    saved = json.loads(Path("r.json").read_text())["environments"]
    assert list(saved) == ["old", "new"] and "hush" not in json.dumps(saved)
    assert saved["new"]["given_variables"]["TOKENIZERS"] == "off"
    table = specgen("report", "r.json").output
    assert "| check | old | new |" in table
    assert "| changed | equivalence/output against old | reference | fail" in table
    assert "<th>old</th><th>new</th>" in specgen("report", "r.json", "--format", "html").output
    assert "environment,against" in specgen("report", "r.json", "--format", "csv").output
    assert "9 compared" in specgen("compare", "r.json", "r.json").output


def test_a_restart_is_a_new_process_and_a_waiting_one_is_frozen(run_suite):
    write("""
code: |
  def work():
      if not work.seen:
          with open(os.environ["SIDE"], "a") as file:
              print(os.getpid(), file=file)
      work.seen += 1
      if work.seen % 5000 == 0 and IS_NEW:
          other = f"/proc/{open('old').read().split()[-1]}/stat"
          with open("states", "a") as file:
              print(os.path.exists(other) and open(other).read().split()[2], file=file)
      return 1
  work.seen = 0
call: work()
checks: {timing: }
""")
    assert run_suite(*SIDES, *QUICK).code == 0
    # One more each, for equivalence.
    assert [len(set(Path(side).read_text().split())) for side in ("old", "new")] == [6, 6]
    assert "T" in Path("states").read_text().split()


def test_all_get_the_numbers_that_the_first_drew(run_suite):
    """The code shifts one side's seeds, as a change to torch's generator would."""
    write("""
code: |
  seed = torch.manual_seed
  torch.manual_seed = lambda value: (seed(value), torch.rand(int(IS_NEW)))
let: {table: "torch.randn(n)"}
inputs:
  x: [4, n]
  wide: torch.randn(1, n).expand(4, n)
model: nn.Linear(n, n)
call: model(x + wide) * table
train:
  modules: {head: "nn.Linear(n, 1)"}
  loss: head(output).square().mean()
  optimizer: torch.optim.SGD([*model.parameters(), *head.parameters()], lr=0.1)
  fresh_inputs: true
variants:
  own:
    model: nn.Linear(n, n)
checks: {equivalence: }
""")
    done = run_suite(*SIDES)
    assert done.code == 0
    assert [r["metrics"]["max_error"] for r in across(done).values()] == [0, 0]


def test_like_environments_draw_alike_and_variants_need_nothing_in_common(run_suite):
    write("""
code: TABLE = torch.randn(8, 8)
inputs: {x: [4, 8]}
variants:
  small: {model: "nn.Linear(8, 8)", call: model(x) @ TABLE}
  wide: {model: "nn.Linear(8, 32)", code: BIAS = torch.randn(32), call: model(x) + BIAS}
  wrong:
    call: F.dropout(x * (1 + IS_NEW))
  draws_more:
    call: F.dropout(x + 0 * torch.rand(1 + IS_NEW)[0])
checks: {memory: }
""")
    found = statuses(across(run_suite(*SIDES)))
    assert list(found.values()) == ["pass", "pass", "fail", "inconclusive"]


def test_inputs_that_cannot_be_shared_are_an_error(run_suite):
    write("inputs:\n  x: torch.ones(n + IS_NEW)\ncall: x.mean()\nchecks: {equivalence: }")
    (result,) = across(run_suite(*SIDES)).values()
    assert result["status"] == "error" and "(9,) here" in result["reason"]


def test_a_broken_first_environment_does_not_excuse_the_difference(run_suite):
    write("""
inputs: {x: [64]}
call: x * (1 if IS_NEW or x.dtype == torch.float64 else 1.1)
checks: {equivalence: {gradients: true}}
""")
    assert set(statuses(across(run_suite(*SIDES))).values()) == {"fail"}


def test_the_specs_own_checks_run_in_each_and_all_of_it_resumes(run_suite):
    write("""
inputs: {x: [n]}
variants:
  a: {call: x * 2}
  b:
    call: x * (2 if IS_NEW else 3)
checks: {equivalence: }
""")
    done = run_suite(*SIDES)
    own = [(r["environment"], r["status"]) for r in done.results if "against" not in r]
    assert own == [("old", "fail"), ("new", "pass")]
    again = run_suite(*SIDES, "--resume")
    assert again.results == done.results and again.printed.count("resuming") == 3
    refused = run_suite(*SIDES, "--env", "new:A=1", "--resume")
    assert refused.code == 2 and refused.results == done.results


def test_a_package_that_one_side_lacks_proves_nothing(run_suite, tmp_path):
    write_spec(tmp_path, "", "extra/only_here.py")
    write_spec("specs", "imports: [import only_here]\ncall: '1'\nchecks: {timing: }")
    done = run_suite("--env", f"old:PYTHONPATH={tmp_path}/extra", "--env", "new:A=1", *QUICK)
    assert done.code == 3 and "only_here is not installed" in done.printed


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_hang_in_another_environment_leaves_no_process(run_suite, is_killed):
    write("""
code: |
  def work():
      if IS_NEW:
          open("pid", "w").write(str(os.getpid()))
          time.sleep(999)
      return 1
variants: {hangs: {call: work()}, fine: {call: '1'}}
checks: {timing: {repeats: 1}}
""")
    if is_killed:
        parent = subprocess.Popen([*COMMAND, "specs", *SIDES])
        wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
        parent.send_signal(signal.SIGKILL)
        parent.wait()
    else:
        done = run_suite(*SIDES, "--timeout", 10, *QUICK)
        assert "it hung in new" in done.printed and done.code == 1
        assert across(done)["fine", "output"]["status"] == "pass"
    wait_for(lambda: not is_running(Path("pid").read_text()))


@pytest.mark.parametrize(
    ("args", "told"),
    [
        ("--python new=nowhere/python", "nowhere/python does not exist"),
        ("--python new=bare", "is a folder; name the interpreter"),
        ("--python new=bare/bin/python", "cannot import torch (ModuleNotFoundError"),
        ("--python new=specs/spec.yaml", "is not executable"),
        ("--python new=true", "does not run as Python 3"),
        ("--python bare/bin/python", "takes NAME=PATH"),
        ("--python ../a=PYTHON", "a NAME holds"),
        ("--python a=PYTHON --python a=PYTHON", "names a twice"),
        ("--python a=PYTHON --python b=PYTHON --env c:X=1", "only a, b"),
        ("--env X=1", "takes NAME:VAR=VALUE"),
        ("--env a:LD_PRELOAD=/no/such.so", "without its LD_PRELOAD"),
    ],
)
def test_a_bad_environment_is_refused_before_any_work(specgen, args, told):
    write("call: n\nchecks: {timing: }")
    venv.create("bare")
    done = specgen("run", "specs", *args.replace("PYTHON", sys.executable).split())
    assert done.exit_code == 2 and told in done.output
    assert not Path("generated").exists()


@pytest.mark.skipif(not NEWER_TORCH.exists(), reason="`make test-compat` installs it")
def test_fused_sgd_differs_between_two_real_versions(run_suite):
    write_spec("specs", (ROOT / "specs/training/fused_sgd.yaml").read_text())
    done = run_suite("--python", f"old={sys.executable}", "--python", f"new={NEWER_TORCH}")
    differing = {
        (r["variant"], r["case"]["dtype"])
        for r in done.results
        if "against" in r and r["status"] != "pass"
    }
    assert differing == {("fused", "bfloat16")}

"""`specgen run --against`, on real repositories."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from repositories import SPEC, Repository, library
from support import COMMAND, every_core_busy, is_running, wait_for, write_spec

pytestmark = pytest.mark.slow

UNTIMED = SPEC.replace("timing: {budget: 0.05}", "equivalence: ")
WITHOUT_PATH = UNTIMED.replace("path: [../src]", "")
FILES = {"specs/work.yaml": SPEC, "src/mylib/__init__.py": library()}
RELU = {"src/mylib/__init__.py": library("F.relu(x)")}


def verdict(done, check="equivalence", variant="eager"):
    (found,) = (
        r
        for r in done.results
        if "against" in r
        and (r["environment"], r["check"], r["variant"]) == ("working", check, variant)
    )
    return found


@pytest.mark.real_start
def test_a_changed_output_fails_and_nothing_is_touched(repository, against, tmp_path, monkeypatch):
    commit = repository.commit(FILES)
    repository.write(RELU | {"staged.txt": "a"})
    repository.git("add", "staged.txt")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    before = repository.contents()
    done = against("--restarts", 5)
    assert done.code == 1 and verdict(done)["status"] == "fail"
    assert "speedup" not in verdict(done, "timing")["metrics"]
    assert f"HEAD loaded mylib from {commit[:7]}:src/mylib\n" in done.printed
    assert f"working loaded mylib from {repository.folder}/src/mylib\n" in done.printed
    assert repository.contents() == before and not list(scratch.iterdir())
    sides = json.loads((tmp_path / "r.json").read_text())["environments"]
    assert sides["HEAD"]["commit"] == commit and "mylib" in sides["working"]["modules"]


@pytest.mark.parametrize(
    ("options", "flags"),
    [("", ["--min-speedup", 0.8]), (", min_speedup: 0.8", []), (", assert: [speedup > 0.8]", [])],
)
def test_a_slowdown_fails_the_gate(repository, against, options, flags):
    spec = SPEC.replace("0.05", f"0.05{options}")
    repository.commit({"specs/work.yaml": spec, "src/mylib/__init__.py": library(seconds=0.001)})
    repository.write({"src/mylib/__init__.py": library(seconds=0.02)})
    done = against("--restarts", 6, *flags)
    assert done.code == 1 and verdict(done)["status"] == "pass"
    assert (
        verdict(done, "timing")["status"] == "fail" and "0.8" in verdict(done, "timing")["reason"]
    )


def test_the_flag_times_a_spec_without_timing_and_the_run_resumes(repository, against):
    repository.commit({"specs/work.yaml": UNTIMED, "src/mylib/__init__.py": library(seconds=0.02)})
    repository.write({"src/mylib/__init__.py": library()})
    flags = "--min-speedup", 0.95, "--budget", 0.05, "--restarts", 6
    done = against(*flags)
    assert done.code == 0 and verdict(done, "timing")["metrics"]["speedup"] > 2
    again = against(*flags, "--resume")
    assert again.results == done.results and again.printed.count("resuming") == 2


def test_a_gate_that_is_undecided_in_one_case_is_not_proven(repository, against):
    spec = SPEC.replace("0.05", "0.05, min_speedup: least") + "sweep: {least: [0.001, 1]}"
    repository.commit(FILES | {"specs/work.yaml": spec})
    done = against("--repeats", 3)
    statuses = [r["status"] for r in done.results if r.get("metrics", {}).get("speedup")]
    assert statuses == ["pass", "inconclusive"]
    assert done.code == 3 and "the same, byte for byte" in done.printed


def test_each_side_has_its_own_include_and_files_and_both_what_git_ignores(repository, against):
    spec = """
    include: [../kernel.py]
    let:
      weight: float(open("weights/w.txt").read())
    inputs: {x: [4]}
    variants:
      same: {call: x * weight}
      included: {call: kernel(x)}
      by_folder: {call: x * float((spec_folder / "../scale.txt").read_text())}
    checks: {memory: }
    """
    files = {"kernel.py": "def kernel(x): return x * 2", "scale.txt": "2", ".gitignore": "weights"}
    repository.commit(files | {"weights/w.txt": "3"})
    repository.write(
        {"specs/new.yaml": spec, "kernel.py": "def kernel(x): return x", "scale.txt": "5"}
    )
    done = against()
    found = [verdict(done, variant=name)["status"] for name in ("same", "included", "by_folder")]
    assert found == ["pass", "fail", "fail"]


def test_a_changed_buffer_is_not_hidden_by_giving_both_the_same_weights(repository, against):
    code = """
    import torch

    def make():
        model = torch.nn.BatchNorm1d(4)
        model.running_var.fill_(%d)
        return torch.nn.Sequential(torch.nn.Linear(4, 4), model)
    """
    spec = (
        "imports: [from mylib import make]\ninputs: {x: [2, 4]}\nmodel: make()\nchecks: {memory: }"
    )
    repository.commit({"specs/a.yaml": spec, "mylib.py": code % 1})
    repository.write({"mylib.py": code % 2})
    found = {r["part"]: r for r in against().results if r["check"] == "equivalence"}
    assert found["output"]["status"] == "fail"
    assert found["initial"]["reason"] == "1.running_var starts as all 2 for HEAD's all 1"


@pytest.mark.parametrize("form", ["src", "flat", "strict"])
def test_an_editable_install_does_not_lead_back_to_the_working_tree(repository, against, form):
    """setuptools makes a path, an import finder and a farm of links for these."""
    home = "src/mylib" if form == "src" else "mylib"
    project = "[project]\nname = 'mylib'\nversion = '1'\n"
    project += "" if form == "src" else "[tool.setuptools]\npackages = ['mylib']\n"
    files = {"pyproject.toml": project, f"{home}/__init__.py": "from .ops import work"}
    repository.commit(files | {f"{home}/ops.py": library(), "specs/a.yaml": WITHOUT_PATH})
    venv.create(".venv", symlinks=True)
    site = next(Path(".venv").glob("lib/*/site-packages"))
    (site / "a.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    python = str(Path(".venv/bin/python").absolute())
    install = "-m pip install -q --no-deps --no-build-isolation --no-index -e .".split()
    install += ["--config-settings", "editable_mode=strict"] if form == "strict" else []
    subprocess.run([python, *install], check=True)
    Path(home, "ops.py").write_text(library("F.relu(x)"))
    os.chdir("specs")
    done = against("--check=equivalence", paths="a.yaml", command=[python, *COMMAND[1:]])
    assert done.code == 1 and verdict(done)["status"] == "fail"
    assert f":{home}\n" in done.printed


def test_another_copy_of_the_package_is_an_error(repository, against, tmp_path, monkeypatch):
    repository.commit(FILES | {"specs/work.yaml": WITHOUT_PATH})
    write_spec(tmp_path, library(), "site-packages/mylib/__init__.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    done = against()
    assert done.code == 1 and "or install it as editable" in done.printed


def test_a_spec_without_code_of_the_repository_is_refused_unless_beside_another(
    repository, against
):
    repository.commit({"src/mylib/__init__.py": library(), "specs/work.yaml": UNTIMED})
    repository.commit({"specs/plain.yaml": "inputs: {x: [4]}\ncall: x + 1\nchecks: {timing: }"})
    done = against("--min-speedup", 0.9, paths="specs/plain.yaml")
    assert done.code == 2 and "both sides loaded the same files" in done.printed
    done = against()
    statuses = {r["spec"]: r["status"] for r in done.results if "against" in r}
    assert done.code == 0 and statuses == {"plain": "skipped", "work": "pass"}


def test_only_a_changed_spec_excuses_a_commit_that_does_not_run(repository, against):
    spec = UNTIMED.replace("call: work(x)", "variants:\n  old: {call: work(x)}")
    newer = spec.replace(
        "variants:", "variants:\n  new: {imports: [from mylib import more], call: more(x)}"
    )
    repository.commit({"specs/work.yaml": spec, "src/mylib/__init__.py": library()})
    repository.commit({"specs/work.yaml": newer})
    repository.write({"src/mylib/__init__.py": library() + "more = work"})
    done = against(revision="HEAD~1")
    assert done.code == 0 and "cannot import name 'more'" in verdict(done, variant="new")["reason"]
    assert verdict(done, variant="old")["status"] == "pass"
    repository.write({"specs/work.yaml": newer + "# A comment is no change."})
    assert against().code == 1


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_new_data_file_is_part_of_the_change(repository, against, is_committed):
    spec = """
    imports: [from glob import glob]
    variants:
      tuned: {call: torch.tensor(len(glob("data/*/*.json")))}
      ignored: {call: torch.tensor(len(glob("data/*/*.pt")))}
      fixture: {call: torch.tensor(len(glob("specs/*.txt")))}
    path: ../src
    code: import mylib
    checks: {memory: }
    """
    base = repository.commit(FILES | {"specs/work.yaml": spec, ".gitignore": "*.pt"})
    added = dict.fromkeys(["data/new/a.json", "data/new/a.pt", "specs/a.txt"], "1")
    (repository.commit if is_committed else repository.write)(added)
    done = against(revision=base)
    found = [verdict(done, variant=name)["status"] for name in ("tuned", "ignored", "fixture")]
    assert found == ["fail", "pass", "pass"]


def test_a_built_library_is_never_borrowed_and_setup_builds_it(repository, against):
    loader = "import ctypes, os\nlib = ctypes.CDLL(os.path.dirname(__file__) + '/k.so')\n"
    build = "g++ -shared -fPIC -o src/mylib/k.so k.cpp"
    files = {
        "specs/work.yaml": UNTIMED,
        ".gitignore": "*.so",
        "k.cpp": 'extern "C" int k() {return 2;}',
    }
    repository.commit(files | {"src/mylib/__init__.py": loader + library("x * lib.k()")})
    repository.write({"k.cpp": 'extern "C" int k() {return 3;}'})
    subprocess.run(build.split(), check=True)
    done = against()
    assert done.code == 1 and "--setup can build" in done.printed
    before = repository.contents()
    assert verdict(against("--setup", build))["status"] == "fail"
    assert repository.contents() == before
    done = against("--setup", "echo no compiler; exit 7")
    assert done.code == 1 and "exited with 7" in done.printed and "no compiler" in done.printed


def test_a_submodule_is_at_the_commits_own_version(repository, against, tmp_path):
    inner = Repository(tmp_path / "inner")
    inner.commit({"mylib.py": library()})
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.folder), "src")
    repository.commit({"specs/work.yaml": UNTIMED})
    repository.write({"src/mylib.py": library("x")})
    assert verdict(against())["status"] == "fail"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_copy_and_no_process(repository, tmp_path, stop):
    told = tmp_path / "told"
    hang = f"open({str(told)!r}, 'w').write(f'{{__import__(\"os\").getpid()}} {{__file__}}') and time.sleep(99)"
    repository.commit(FILES | {"src/mylib/__init__.py": library(hang)})
    parent = subprocess.Popen([*COMMAND, "specs", "--against", "HEAD"])
    wait_for(lambda: told.exists() and told.read_text())
    pid, path = told.read_text().split(" ", 1)
    parent.send_signal(stop)
    parent.wait()
    wait_for(lambda: not is_running(pid) and not Path(path).parents[3].exists())


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (["--against", "mian"], "has no commit named mian"),
        (["--against", ""], "--against is empty"),
        (["--against", "--all"], "has no commit named --all"),
        (["--min-speedup", "0.9"], "--min-speedup needs"),
        (
            ["--against", "HEAD", "--min-speedup", "0.9", "--check", "equivalence"],
            "needs the timing",
        ),
        (["--setup", "make"], "--setup needs --against"),
        (["--against", "HEAD", "--python", f"a={sys.executable}"], "cannot be combined"),
        (["--env", "old:PYTHONPATH=scr"], "its PYTHONPATH, scr, does not exist"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(specgen, tmp_path, args, told):
    Repository(tmp_path).commit(FILES)
    done = specgen("run", "specs", *args)
    assert done.exit_code == 2 and told in done.output


def test_outside_a_repository_it_says_so(specgen, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    write_spec("specs", "call: '1'\nchecks: {timing: }")
    done = specgen("run", "specs", "--against", "main")
    assert done.exit_code == 2 and "no commits to compare with" in done.output


def test_threads_on_a_busy_machine_leave_the_gate_undecided(repository, against):
    spec = SPEC.replace("[64]", "[512, 512]") + "threads: 2\n"
    spec += "code: import os, posix; os.times = posix.times  # Which the tests have replaced."
    repository.commit({"specs/work.yaml": spec, "src/mylib/__init__.py": library("x @ x")})
    with every_core_busy():
        done = against("--min-speedup=0.95", "--restarts=5")
    timed = done.results[-1]
    assert (done.code, timed["status"], timed["metrics"]["busy"]) == (3, "inconclusive", True)
    assert "speedup" not in timed["metrics"]


@pytest.mark.parametrize(("arguments", "code"), [("(8,), self.weight, self.bias", 0), ("(8,)", 3)])
def test_a_change_that_fresh_weights_hide_is_not_proven(repository, against, arguments, code):
    spec = "path: ../src\nimports: [import norm]\ninputs: {x: [4, 8]}\nmodel: norm.Norm(8)\n"
    old = "import torch\nclass Norm(torch.nn.LayerNorm):\n    pass\n"
    new = f"    def forward(self, x):\n        return torch.layer_norm(x, {arguments})\n"
    repository.commit({"specs/norm.yaml": spec + "checks: {equivalence: }", "src/norm.py": old})
    repository.write({"src/norm.py": old + new})
    assert against().code == code

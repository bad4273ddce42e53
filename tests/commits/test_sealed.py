"""A commit's side shares no file with the working tree, and every check crosses to it."""

import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch

from repositories import Repository, library
from specgen.commits import lending
from support import COMMAND, is_running, wait_for

pytestmark = pytest.mark.slow

SPEC = """
path: [../src]
imports: [from mylib import work]
inputs: {x: [8, 16]}
call: work(x)
threads: 1
checks: {equivalence: }
"""
LIBRARY = "src/mylib/__init__.py"
CACHED = """
import os
import torch

def work(x):
    if not os.path.exists("cache/table.pt"):
        os.makedirs("cache", exist_ok=True)
        torch.save(torch.arange(16.0) * %d, "cache/table.pt")
    return x * torch.load("cache/table.pt") * float(open("cache/scale.txt").read())
"""


def commit(repository, code, spec=SPEC, **files):
    return repository.commit({"specs/work.yaml": spec, LIBRARY: code} | files)


def across(done, check="equivalence", environment="working"):
    own = (r for r in done.results if "against" in r and r["check"] == check)
    return {(r["variant"], r["part"]): r for r in own if r["environment"] == environment}


def failed(done):
    return {r["check"] for r in done.results if r["status"] == "fail"}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_commit_cannot_overwrite_a_file_that_git_ignores(repository, against, is_absolute):
    path = repository.folder / "out/log.txt" if is_absolute else "out/log.txt"
    writing = library(f"open({str(path)!r}, 'w').write('old') and x")
    commit(repository, writing, **{".gitignore": "out"})
    repository.write({LIBRARY: library("x"), "out/log.txt": "mine"})
    before = repository.contents()
    done = against()
    assert repository.contents() == before and done.code == is_absolute
    assert ("may not change the working tree's" in done.printed) == is_absolute


@pytest.mark.parametrize("cached_by", [None, 2, 3])
@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.one_in(3)
def test_a_cache_never_stands_in_for_the_other_sides(repository, against, cached_by, factor):
    commit(repository, CACHED % 2, **{".gitignore": "cache", "cache/scale.txt": "5"})
    repository.write({LIBRARY: CACHED % factor})
    if cached_by:
        torch.save(torch.arange(16.0) * cached_by, "cache/table.pt")
    assert against().code == (factor != 2)


def test_large_data_is_lent_only_where_it_is_named(repository, specgen, monkeypatch):
    monkeypatch.setattr(lending, "MOST_BYTES", 100)
    files = dict.fromkeys(["weights/a.txt", "corpus/b.txt"], "1" + " " * 200)
    commit(
        repository,
        library("x * float(open('weights/' + 'a.txt').read())"),
        **{".gitignore": "*.txt"} | files,
    )
    monkeypatch.chdir(repository.folder)
    done = specgen("run", "specs", "--against", "HEAD")
    assert done.exit_code == 0 and "is not lent corpus" in done.output


def test_an_ignored_module_is_lent_only_if_it_holds_constants_alone(repository, against):
    code = "from ._version import version\n" + library("x * len(version)")
    commit(
        repository, code, **{".gitignore": "_*[a-z].py", "src/mylib/_version.py": "version = '1'"}
    )
    assert against().code == 0
    repository.write({"src/mylib/_version.py": "def version(): pass\nversion = '1'"})
    assert against().code == 1


@pytest.mark.parametrize("is_needed", [False, True])
@pytest.mark.one_in(2)
def test_a_shallow_submodule_is_left_out(repository, against, tmp_path, is_needed):
    inner, allowed = Repository(tmp_path / "inner"), ("-c", "protocol.file.allow=always")
    inner.commit({"scale.txt": "1"})
    repository.git(*allowed, "submodule", "add", str(inner.folder), "vendor")
    commit(repository, library("x * float(open('vendor/scale.txt').read())" if is_needed else "x"))
    inner.commit({"scale.txt": "2"})
    shutil.rmtree("vendor")
    repository.git(*allowed, "clone", "--depth=1", inner.folder.as_uri(), "vendor")
    done = against()
    assert done.code == is_needed and "submodule vendor is left out" in done.printed


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.one_in(2)
def test_a_signal_ends_the_setup_too(repository, tmp_path, stop):
    commit(repository, library())
    told = tmp_path / "pid"
    setup = f"sleep 99 & echo $! > '{told}'; wait"
    parent = subprocess.Popen([*COMMAND, "specs", "--against", "HEAD", "--setup", setup])
    wait_for(lambda: told.exists() and told.read_text())
    parent.send_signal(stop)
    parent.wait()
    wait_for(lambda: not is_running(told.read_text().strip()))


THREE = SPEC.replace(
    "call: work(x)",
    """variants:
  a: {call: work(x)}
  b: {imports: [import fast], call: fast.work(x)}
  absent: {imports: [import nowhere], call: work(x)}""",
)


def test_a_variant_whose_import_a_rename_broke_fails(repository, against):
    commit(repository, library(), THREE, **{"src/fast.py": library()})
    repository.git("mv", "src/fast.py", "src/quick.py")
    done = against()
    found = across(done)
    assert done.code == 1 and "it ran in HEAD, and is skipped now" in found["b", "output"]["reason"]
    assert [found[k, "output"]["status"] for k in ("a", "absent")] == ["pass", "skipped"]


def test_a_variant_or_a_spec_that_ran_and_is_gone_fails(repository, against):
    commit(repository, library(), THREE, **{"src/fast.py": library(), "specs/more.yaml": SPEC})
    repository.write({"specs/work.yaml": THREE[: THREE.index("  b:")] + "checks: {equivalence: }"})
    Path("specs/more.yaml").unlink()
    done = against()
    gone = {(r["spec"], r["variant"]) for r in done.results if r["status"] == "fail"}
    assert done.code == 1 and gone == {("work", "b"), ("more", "eager")}


@pytest.mark.parametrize("new", ["x.exp() / x.exp().sum(-1, True)", "x.log_softmax(-1).exp()"])
def test_stress_crosses(repository, against, new):
    commit(repository, library("x.softmax(-1)"))
    repository.write({LIBRARY: library(new)})
    assert against().code == 0
    done = against("--stress")
    if "log" in new:
        assert done.code == 0
        return
    assert done.code == 1 and failed(done) == {"stress"}
    replay = across(done, "stress")["eager", "values"]["metrics"]["replay"]
    assert failed(against(*shlex.split(replay))) == {"stress"}


@pytest.mark.parametrize("check", ["equivalence", "quality"])
def test_a_change_on_one_late_item_fails(repository, against, check):
    count = 4 if check == "equivalence" else 80
    spec = SPEC.replace(
        "inputs: {x: [8, 16]}", f"data:\n  x: map(torch.rand, range(2, {count + 2}))"
    )
    commit(repository, library("x.cos()"), spec.replace("equivalence", check))
    repository.write({LIBRARY: library(f"x.cos() * (1 + 0.01 * (len(x) == {count + 1}))")})
    done = against()
    assert done.code == 1 and check in failed(done)


def test_latency_and_memory_are_held_against_the_commit(repository, against):
    checks = "{latency: {requests: 60}, memory: {assert: [peak_ratio < 1.5]}}"
    commit(repository, library("x.cos()"), SPEC.replace("{equivalence: }", checks))
    repository.write({LIBRARY: library("x.repeat(9, 1)[:8].cos()", seconds=0.005)})
    done = against()
    assert across(done, "latency")["eager", "latency"]["metrics"]["p50_ratio"] > 2
    memory = across(done, "memory")["eager", "forward"]
    assert memory["metrics"]["peak_ratio"] == 10 and memory["status"] == "fail"


def test_data_that_has_lost_an_item_fails(repository, against):
    spec = SPEC.replace("inputs: {x: [8, 16]}", "data: {x: items()}").replace(
        "import work", "import work, from mylib import items"
    )
    code = library() + "def items(): return [F.torch.ones(n) for n in range(1, %d)]"
    commit(repository, code % 7, spec)
    repository.write({LIBRARY: code % 6})
    assert "fewer items: 5 for HEAD's 6" in across(against())["eager", "initial"]["reason"]

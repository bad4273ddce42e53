import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support import ROOT, write_spec

SPEC = "inputs: {x: [4]}\nvariants: {a: {call: x * 2}, b: {call: x + x}}\nchecks: {equivalence: }\n"
SHARED = "harness: shared\n" + SPEC


def written():
    return sorted(path.as_posix() for path in Path().rglob("*.py"))


def python(*args, **options):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("project", "key", "flag", "is_shared"),
    [
        (None, None, None, False),
        ("shared", None, None, True),
        ("shared", "inline", None, False),
        ("inline", "shared", None, True),
        ("shared", "shared", "inline", False),
        (None, "inline", "shared", True),
    ],
)
@pytest.mark.sampled
def test_the_flag_beats_the_spec_which_beats_the_project(specgen, project, key, flag, is_shared):
    if project:
        Path("pyproject.toml").write_text(f'[tool.specgen]\r\nharness = "{project}"', "utf-8-sig")
    write_spec("specs", "[project]\nname = 'nearer, but silent'", "deep/pyproject.toml")
    write_spec("specs", f"harness: {key}\n{SPEC}" if key else SPEC, "deep/a.yaml")
    assert specgen("build", "specs", *(["--harness", flag] if flag else [])).exit_code == 0
    assert ("generated/_harness.py" in written()) == is_shared
    assert python("generated/deep/a.py").returncode == 0


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("[tool.specgen]\nharness = 'share'", "did you mean `shared`?"),
        ("[tool.specgen]\nharnes = 'shared'", "takes one key, `harness`"),
        ("[tool.specgen]\nharness = shared", "cannot read"),
    ],
)
def test_a_mistake_in_the_project_file(specgen, text, told):
    Path("pyproject.toml").write_text(text)
    done = specgen("build", write_spec(".", SPEC))
    assert done.exit_code == 1 and told in done.output and not written()


@pytest.mark.parametrize(
    ("spec", "args", "root"),
    [
        ("specs/a/b/c.yaml", "specs/a/b/c.yaml", "generated"),
        ("specs/a/c.yaml", "specs -o out", "out"),
        ("specs/a/c.yaml", "specs/a/c.yaml -o out", "out"),
        ("bench/a/c.yaml", "bench", "generated"),
    ],
)
def test_it_lies_in_the_root_and_the_header_builds_the_same_again(specgen, spec, args, root):
    write_spec(".", SPEC, spec)
    specgen("build", *args.split(), "--harness", "shared")
    harness, script = written()
    assert harness == f"{root}/_harness.py"
    command = Path(script).read_text().split("# Rebuild: specgen ")[1].partition("\n")[0]
    assert specgen(*command.split(), "--check").exit_code == 0


def test_it_does_not_depend_on_the_specs(specgen):
    specgen("build", write_spec(".", SHARED + "code: main = Scenario = zlib = open = None"))
    assert Path("generated/_harness.py").read_text() == (ROOT / "generated/_harness.py").read_text()
    assert python("generated/spec.py").returncode == 0


@pytest.mark.real_start
@pytest.mark.slow
def test_a_copied_folder_runs_from_anywhere_without_specgen(specgen, tmp_path):
    for name in ("deep/a", "statistics", "deep/random"):
        write_spec("specs", SHARED, f"{name}.yaml")
    specgen("build", "specs")
    copy = Path(shutil.move("generated", "my copy")).absolute()
    # Without `site`, the installed packages are there, but not an editable specgen.
    bare = {"env": os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}, "cwd": "/"}
    assert python("-S", "-c", "import specgen", **bare).returncode == 1
    (copy / "_harness.py").write_bytes((copy / "_harness.py").read_bytes().replace(b"\n", b"\r\n"))
    done = python("-S", copy / "deep/a.py", **bare)
    assert done.returncode == 0 and "OK: 1 pass" in done.stdout, done.stderr


@pytest.mark.parametrize("change", ["stale", "missing"])
def test_another_builds_harness_is_noticed(specgen, change):
    for name in "ab":
        write_spec("specs", SHARED, f"{name}.yaml")
    specgen("build", "specs")
    harness = Path("generated/_harness.py")
    harness.write_text(harness.read_text().replace("MAX_CASES = 100_000", "MAX_CASES = 7"))
    if change == "missing":
        harness.unlink()
    done = python("generated/a.py")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "another build" in done.stderr and "specgen build specs/a.yaml" in done.stderr
    checked = specgen("build", "--check", "specs")
    assert checked.exit_code == 1 and checked.output.count(f"{change}: {harness}") == 1
    assert checked.output.count("-MAX_CASES = 7") == (change == "stale")
    assert specgen("build", "specs").output.count("wrote") == 1


def test_an_unused_one_is_an_orphan_and_a_strangers_is_kept(specgen):
    write_spec("specs", SHARED)
    specgen("build", "specs")
    assert "_harness.py" in specgen("build", "specs", "--harness", "inline").output
    assert "orphaned" not in specgen("build", "--check", "specs").output
    Path("generated/_harness.py").write_text("mine = 1")
    before = Path("generated/spec.py").read_text()
    assert "not written by specgen" in specgen("build", "specs").output
    assert Path("generated/spec.py").read_text() == before
    assert "rename it" in specgen("build", write_spec(".", SPEC, "_harness.yaml")).output


@pytest.mark.parametrize("form", ["inline", "shared"])
@pytest.mark.slow
def test_run_and_environments_name_the_specs_line(run_suite, form):
    write_spec("specs", SPEC.replace("x + x", "x @ x @ x"))
    done = run_suite("--harness", form, "--env", "other:A=1")
    lines = Path("specs/spec.yaml").read_text().splitlines()
    number = next(k for k, line in enumerate(lines, 1) if "x @ x @ x" in line)
    place = f"spec.yaml:{number}: return x @ x @ x"
    errors = [r["reason"] for r in done.results if r["status"] == "error"]
    assert len(errors) == 4 and all(reason.endswith(place) for reason in errors)
    assert place in python("generated/spec.py").stdout


def test_the_projects_scripts_are_short():
    sizes = {p.name: len(p.read_text("utf-8").splitlines()) for p in ROOT.glob("generated/**/*.py")}
    assert sizes["broadcast_matmul.py"] <= 80
    assert {name for name, lines in sizes.items() if lines > 300} == {"_harness.py", "unary.py"}
    assert "import" not in (ROOT / "generated/unary.py").read_text("utf-8").partition("_harness")[2]

import difflib
import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from specgen import __version__
from specgen.compiler.api import compile_spec
from specgen.compiler.emitting.fragments import read_fragment
from specgen.compiler.emitting.render import MARKER
from support import ROOT, write_spec

SPEC = "description: Größe 大\nparams: {n: 4}\ninputs: {x: [n]}\ncode: |\n  s = '''a\n  b'''\ncall: x + 1\nchecks:\n  timing:\n"


def written():
    return sorted(str(path) for path in Path().rglob("*.py"))


@pytest.mark.parametrize(
    ("spec", "args", "script"),
    [
        ("specs/a.yaml", ["specs/a.yaml"], "generated/a.py"),
        ("x/specs/deep/a.yml", ["x"], "x/generated/deep/a.py"),
        ("my files/a b.yaml", ["my files/a b.yaml"], "generated/a b.py"),
        ("specs/deep/a.yaml", ["specs/deep/a.yaml", "-o", "out"], "out/a.py"),
        ("specs/deep/a.yaml", ["specs", "-o", "out"], "out/deep/a.py"),
    ],
)
def test_where_scripts_go(specgen, spec, args, script):
    write_spec(".", SPEC, spec)
    assert specgen("build", *args).exit_code == 0
    assert written() == [script]
    assert specgen("build", "--check", *args).exit_code == 0


def test_output_is_the_same_from_any_folder(specgen, tmp_path, monkeypatch):
    spec = write_spec(tmp_path, SPEC, "specs/a.yaml")
    specgen("build", "specs")
    monkeypatch.chdir("/")
    assert specgen("build", "--check", spec).exit_code == 0
    assert "# Rebuild: specgen build specs/a.yaml\n" in (tmp_path / "generated/a.py").read_text()


@pytest.mark.parametrize(
    "content",
    [
        SPEC.replace("\n", "\r\n").encode(),
        SPEC.encode("utf-8-sig"),
        SPEC.encode("utf-16"),
        SPEC.rstrip().encode(),
        f"---\n{SPEC}\n\n---\n".encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    spec = write_spec(tmp_path, SPEC)
    clean = compile_spec(spec)
    spec.write_bytes(content)
    assert compile_spec(spec).split("\nmap_lines(")[0] == clean.split("\nmap_lines(")[0]


def test_a_failed_build_keeps_the_old_script_and_builds_the_others(specgen):
    write_spec(".", SPEC, "specs/a.yaml")
    specgen("build", "specs")
    old = Path("generated/a.py").read_bytes()
    write_spec(".", "call: (", "specs/a.yaml")
    write_spec(".", SPEC, "specs/b.yaml")
    assert specgen("build", "specs").exit_code == 1
    assert Path("generated/a.py").read_bytes() == old
    assert sorted(p.name for p in Path("generated").iterdir()) == ["a.py", "b.py"]


def test_a_strangers_file_is_never_overwritten(specgen):
    write_spec(".", SPEC, "specs/a.yaml")
    mine = write_spec(".", "print('mine')", "generated/a.py")
    done = specgen("build", "specs")
    assert done.exit_code == 1 and "not written by specgen" in done.output
    assert mine.read_text() == "print('mine')"


def test_two_specs_may_not_share_a_script(specgen):
    for name in ("a.yaml", "a.yml"):
        write_spec("specs", SPEC, name)
    done = specgen("build", "specs")
    assert done.exit_code == 1 and "both become" in done.output and not written()


def test_check_finds_stale_missing_and_orphaned_scripts(specgen):
    for name in ("stale", "orphan"):
        write_spec("specs", SPEC, f"{name}.yaml")
    specgen("build", "specs", write_spec(".", SPEC, "guest.yaml"))
    write_spec("generated", "print('mine')", "mine.py")
    Path("specs/orphan.yaml").rename("specs/missing.yaml")
    write_spec("specs", SPEC.replace("n: 4", "n: 5"), "stale.yaml")
    before = {path: Path(path).read_bytes() for path in written()}
    done = specgen("build", "--check", "specs")
    assert done.exit_code == 1
    told = [line for line in done.output.splitlines() if line.endswith(".py") and line[0] != "-"]
    assert told == [
        "missing: generated/missing.py",
        "stale: generated/stale.py",
        "orphaned: generated/orphan.py",
    ]
    assert '-            "n": 4,\n+            "n": 5,' in done.output
    assert before == {path: Path(path).read_bytes() for path in written()}


def test_check_shows_a_harness_change_once(specgen):
    write_spec("specs", SPEC, "a.yaml")
    write_spec("specs", SPEC + "  equivalence:\n", "b.yaml")
    specgen("build", "specs")
    for script in map(Path, written()):
        script.write_text(script.read_text().replace("MAX_CASES = 100_000", "MAX_CASES = 7"))
    assert specgen("build", "--check", "specs").output.count("-MAX_CASES = 7") == 1


def test_changing_a_default_changes_one_line(tmp_path):
    text = (ROOT / "specs/unary.yaml").read_text()
    old, new = (
        compile_spec(write_spec(tmp_path, t)).splitlines()
        for t in (text, text.replace("512", "1048576"))
    )
    assert [line[0] for line in difflib.unified_diff(old, new, n=0)][3:] == ["-", "+"]


def test_a_script_holds_only_the_fragments_that_it_uses(tmp_path):
    harness = compile_spec(write_spec(tmp_path, SPEC)).partition(MARKER)[2]
    assert "class Timing(" in harness
    for name in ("class Equivalence", "make_evictor", "ByName", "Assertions"):
        assert name not in harness


def test_an_eager_script_holds_no_backend_or_inspection():
    script = (ROOT / "generated/unary.py").read_text()
    for folder in ("backends", "checks", "training"):
        paths = list(ROOT.glob(f"gen/runtime/{folder}/[!_]*.py"))
        assert paths and not any(read_fragment(f"{folder}.{p.stem}").title in script for p in paths)


def test_included_files_keep_comments_and_lose_their_main_block(run, tmp_path):
    text = "from __future__ import annotations\r\n# Doubles.\r\ndef f(x: Later):\r\n\treturn x * 2\r\nif __name__ == '__main__':\r\n\traise SystemExit(9)\r\n"
    (tmp_path / "net.py").write_bytes(text.encode("utf-8-sig"))
    assert (
        run("include: [net.py]\ncall: f(2)\nchecks: {equivalence: {assert: [output == 4]}}").code
        == 0
    )
    assert "# Doubles.\n" in (tmp_path / "generated/spec.py").read_text()


@pytest.mark.real_start
def test_building_runs_nothing_and_imports_no_torch(tmp_path):
    spec = write_spec(tmp_path, "code: raise SystemExit(5)\ncall: '1'\nchecks: {timing: }")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "specgen", "build", spec],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "jinja2" in done.stderr and " torch" not in done.stderr


def test_validate_writes_nothing(specgen):
    assert specgen("validate", write_spec(".", SPEC)).exit_code == 0
    assert specgen("validate", write_spec(".", "call: x")).exit_code == 1
    assert not written()


def test_version(specgen):
    assert specgen("--version").output == f"specgen {__version__}\n"


def undescribed(schema):
    for key, held in schema.items() if isinstance(schema, dict) else ():
        if key == "properties":
            yield from (k for k, v in held.items() if not v.keys() & {"description", "$ref"})
        if key not in ("if", "then", "else"):
            yield from undescribed(held)


@pytest.mark.parametrize("kind", ["spec", "results"])
def test_schemas_are_valid_and_describe_every_key(specgen, kind):
    schema = json.loads(specgen("schema", kind).output)
    jsonschema.Draft7Validator.check_schema(schema)
    assert list(undescribed(schema)) == []

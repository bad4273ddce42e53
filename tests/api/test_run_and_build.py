import json
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas
import pytest
import torch

import specgen as api
from repositories import SPEC, Repository, library
from support import ROOT, write_spec

pytestmark = pytest.mark.filterwarnings("ignore:.*is text, not the value")

PAIR = {
    "params": {"n": 8, "text": "1e-3"},
    "code": "def twice(x):\n    return x + x\n",
    "inputs": {"x": ("n",)},
    "variants": {"plain": {"call": "x * 2"}, "mine": {"call": "twice(x)"}, "<b>": {"call": "x"}},
    "checks": {"equivalence": None},
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dict_runs_and_its_results_are_objects_tables_and_files(specgen, capfd):
    results = api.run(PAIR, set={"n": 3, "dtype": torch.bfloat16})
    assert capfd.readouterr().out == "" and not list(Path().iterdir())
    assert [(r.variant, r.status) for r in results] == [("mine", "pass"), ("<b>", "fail")]
    assert results[0].case == {"n": 3, "text": "1e-3", "dtype": "bfloat16"}
    assert not results and not results.ok and results.exit_code == 1
    with pytest.raises(AssertionError, match="3 of 3 elements differ") as raised:
        results.assert_ok()
    assert "mine" not in str(raised.value) and "| mine " in str(results)
    assert "&lt;b&gt;" in results._repr_html_() and "<b>" not in results._repr_html_()
    frame = pandas.DataFrame(results.to_records())
    assert frame.groupby("status")["max_error"].max().to_dict()["pass"] == 0
    results.save("r.json")
    assert list(api.load("r.json")) == list(results)
    results.save("r.md")
    assert Path("r.md").read_text().startswith("# Results: 1 fail, 1 pass")
    assert specgen("compare", "r.json", "r.json").exit_code == 0
    Path("mine.json").write_text("[1]")
    with pytest.raises(api.Error, match="not a result file"):
        results.save("mine.json")
    assert Path("mine.json").read_text() == "[1]"


ONLY_THE_BASELINE_RUNS = {
    "variants": {"plain": {"call": "x"}, "mine": {"call": "x", "imports": ["import nowhere"]}},
    "checks": {"equivalence": {"assert": ["output.numel() == n"]}},
}


@pytest.mark.parametrize("changes", [{"imports": ["import nowhere"]}, ONLY_THE_BASELINE_RUNS])
def test_a_run_that_proves_nothing_is_not_ok_even_from_its_file(changes):
    results = api.run(PAIR | changes, variants="mine")
    results.save("r.json")
    assert (results.exit_code, api.load("r.json").exit_code) == (3, 3)
    with pytest.raises(AssertionError, match="NOT PROVEN"):
        results.assert_ok()
    older = json.loads(Path("r.json").read_text())
    del older["exit_code"], older["conclusion"]
    Path("r.json").write_text(json.dumps(older))
    assert not api.load("r.json").ok


@pytest.mark.parametrize(
    "saved", sorted(ROOT.glob("tests/released/*/results/*.json")), ids=lambda path: path.stem
)
def test_a_released_result_file_loads_whole(saved):
    results, stored = api.load(saved), json.loads(saved.read_text())["results"]
    results.save("again.json")
    again = json.loads(Path("again.json").read_text())["results"]
    for result, record, kept in zip(results, stored, again, strict=True):
        record.pop("ends_case", None)
        assert record.items() <= kept.items()
        for_the_last_line = "role", "asked", "met", "matrix", "baseline"
        assert all(vars(result)[k] == v for k, v in record.items() if k not in for_the_last_line)
    assert results._repr_html_().count("<tr>") == min(len(stored), 100) + 1


def test_build_writes_what_the_command_writes(specgen):
    path = write_spec("specs", json.dumps(PAIR), "pair.yaml")
    assert api.build(path) == Path("generated/pair.py").absolute()
    assert api.build("specs") == Path("generated").absolute()
    assert specgen("build", "--check", "specs").exit_code == 0
    script = api.build(PAIR, "out", name="mine")
    done = subprocess.run([sys.executable, script, "--variant", "mine"], capture_output=True)
    assert script.name == "mine.py" and b"OK: 1 pass" in done.stdout


@pytest.mark.parametrize(
    ("path", "options", "flags"),
    [
        ("bad.yaml", {}, []),
        ("nowhere.yaml", {}, []),
        ("spec.yaml", {"variants": "mien"}, ["--variant=mien"]),
        ("spec.yaml", {"set": {"m": 1}}, ["--set=m=1"]),
        ("spec.yaml", {"set": {"threads": 0}}, ["--set=threads=0"]),
        ("spec.yaml", {"cases": {"n": 1}}, ["--case=n=1"]),
        ("spec.yaml", {"budget": -1}, ["--budget=-1"]),
        ("spec.yaml", {"min_speedup": 0.9}, ["--min-speedup=0.9"]),
    ],
)
def test_a_mistake_raises_the_command_lines_message(specgen, path, options, flags):
    write_spec(".", json.dumps(PAIR))
    write_spec(".", "call: y\nchecks: {timing: }", "bad.yaml")
    with pytest.raises(api.Error) as raised:
        api.run(path, **options)
    assert len(str(raised.value)) > 20 and str(raised.value) in specgen("run", path, *flags).output


def test_a_live_object_in_a_spec_points_to_check():
    with pytest.raises(api.Error, match="not a Tensor; specgen.check"):
        api.run(PAIR | {"inputs": {"x": torch.ones(2)}})


@pytest.mark.slow
def test_it_compares_with_a_commit(tmp_path):
    Repository(tmp_path).commit({"specs/a.yaml": SPEC, "src/mylib.py": library()})
    write_spec("src", library("x"), "mylib.py")
    results = api.run("specs", against="main", restarts=5)
    assert (results[0].against, results[0].check, results[0].status) == (
        "main",
        "equivalence",
        "fail",
    )


@pytest.mark.real_start
def test_importing_it_and_running_a_spec_loads_no_torch():
    code = "import specgen, sys; assert 'yaml' not in sys.modules; specgen.run, specgen.check"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.slow
@pytest.mark.real_start
def test_in_a_notebook():
    cells = [
        f"import specgen, torch\nspecgen.run({PAIR!r})",
        "def exact(x):\n    return x.var(-1)\ndef mine(x):\n    y = x - x.mean(-1, keepdim=True)\n    return y.square().mean(-1)",
        "specgen.check({'exact': exact, 'mine': mine}, (torch.randn(4, 8),), ['equivalence', 'explain'])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=120).execute()
    ran, _, checked = (cell.outputs and cell.outputs[-1]["data"] for cell in notebook.cells)
    assert "<table>" in ran["text/html"] and "FAILED: 1 pass, 1 fail" in ran["text/plain"]
    assert "return y.square().mean(-1)" in checked["text/html"]

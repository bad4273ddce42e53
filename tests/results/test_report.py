import csv
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

from result_files import result, save
from support import write_spec

NASTY = "=1+1 <script>document.title='owned'</script> | *a* _b_ [c](d) `e` & 大"
RESULTS = [
    *(result("a", case={"n": n}, seconds=n * 2e-6) for n in (1, 16)),
    *(result(NASTY, case={"n": n}, seconds=n * 1e-6, speedup=2.0) for n in (1, 16)),
    result("wrong", status="inconclusive", case={"n": -1}, seconds=1e-9),
    result("wrong", "equivalence", "fail", reason=f"{NASTY}\nsecond \x1b line"),
    result("broken", "equivalence", "error"),
    result("a", "loss_curve", losses=[3.0, 1.0, "nan"]),
]


@pytest.fixture
def report(specgen):
    def make(name, *args):
        assert specgen("report", save("r.json", RESULTS), *args, "-o", name).exit_code == 0
        return Path(name)

    return make


def test_markdown_keeps_text_as_text_and_failures_first(report):
    page = MarkdownIt("commonmark").enable("table").render(report("r.md").read_text("utf-8"))
    rows = [
        re.findall(r"<td>(.*?)</td>", row, re.S)
        for row in page.split("<table>")[-1].split("<tr>")[2:]
    ]
    assert "<script" not in page
    assert [row[5] for row in rows] == ["fail", "error", "inconclusive"] + ["pass"] * 5
    assert "<" not in rows[5][3] and html.unescape(rows[5][3]) == NASTY


def test_csv_has_numbers_as_numbers_and_no_formulas(report):
    path = report("r.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    assert (rows[2]["variant"], rows[2]["speedup"], rows[4]["case.n"]) == (f"'{NASTY}", "2.0", "-1")
    assert rows[5]["reason"] == f"'{NASTY}\nsecond \x1b line"


def test_junit(report):
    (suite,) = JUnitXml.fromfile(str(report("out", "--format", "junit")))
    assert (suite.name, suite.tests, suite.failures, suite.errors, suite.skipped) == (
        "demo",
        8,
        1,
        1,
        1,
    )
    cases = list(suite)
    assert [type(found) for case in cases for found in case.result] == [Skipped, Failure, Error]
    assert len({case.name for case in cases}) == 8 and NASTY in cases[5].result[0].text


def test_github_action_benchmark_leaves_out_wrong_variants(report):
    entries = json.loads(report("out.json").read_text())
    assert [(entry["unit"], entry["value"]) for entry in entries] == [
        ("us", pytest.approx(v)) for v in (2, 32, 1, 16)
    ]
    assert len({entry["name"] for entry in entries}) == 4


def test_two_runs_of_one_spec_stay_apart(specgen):
    table = specgen("report", save("old.json", RESULTS[:1]), save("new.json", RESULTS[:1])).output
    assert "demo (old)" in table and "demo (new)" in table


def test_a_report_never_replaces_its_input(specgen):
    before = Path(save("r.json", RESULTS)).read_text()
    assert specgen("report", "r.json", "-o", "./r.json").exit_code == 2
    assert Path("r.json").read_text() == before
    for kept in (save("main.json", RESULTS), write_spec(".", "call: x")):
        before = Path(kept).read_text()
        assert specgen("report", "r.json", "--format", "csv", "-o", kept).exit_code == 2
        assert Path(kept).read_text() == before


@pytest.mark.parametrize("suffix", ["html", "md", "csv", "xml", "json"])
def test_no_results_is_still_a_report(specgen, suffix):
    assert specgen("report", save("r.json", []), "-o", f"out.{suffix}").exit_code == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.slow
def test_the_page_in_a_browser(report, tmp_path):
    page = report("r.html")
    assert not re.search(r"<script|<link|\bsrc=|\bhref=|url\((?!#)", page.read_text("utf-8"))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    command = [
        "chromium",
        *flags.split(),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.run(
        [*command, "--dump-dom", page.absolute().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert "<title>specgen: 1 fail, 1 error, 1 inconclusive, 5 pass</title>" in dom
    assert re.findall("<figcaption>(.*?)<", dom) == [
        "Speed-ups of forward on cpu",
        "Time of forward over n on cpu",
        "Loss on cpu",
    ]
    assert dom.count("<svg") == 3 and dom.index("Needs attention") < dom.index("<svg")
    assert NASTY in map(html.unescape, re.findall('<td class="variant">(.*?)</td>', dom))


@pytest.mark.parametrize("kind", ["markdown", "html"])
def test_a_sweep_gets_its_summary(specgen, kind):
    sweep = [result(case={"n": n}, seconds=1.0, speedup=n, p_value=1e-9) for n in (2, 8)]
    page = specgen("report", save("r.json", sweep), "--format", kind).output
    assert "geometric mean 4.00x over 2 cases, 2 faster" in page

"""`pytest --specgen`, under pytester."""

from pathlib import Path

import pytest

from support import write_spec

SPEC = """
sweep: {n: [2, 3]}
inputs: {x: [n]}
variants:
  plain: {call: x * 2}
  right: {call: x + x}
  wrong: {call: x * n}
  known: {call: x, known_failures: [{reason: it is not doubled}]}
  absent: {imports: [import nowhere], call: nowhere.f(x)}
checks: {equivalence: }
"""


@pytest.mark.slow
def test_each_case_and_variant_is_a_test_that_the_usual_flags_select(pytester):
    write_spec("specs", SPEC, "a.yaml")
    write_spec(".", "theme: dark", "site.yml")
    done = pytester.runpytest("--specgen", "-rfsx")
    done.assert_outcomes(passed=5, failed=1, xfailed=2, skipped=2)
    done.stdout.fnmatch_lines(["*3 of 3 elements differ*", "FAILED specs/a.yaml::wrong[[]n:3]*"])
    assert "nowhere is not installed" in done.stdout.str() and not Path("generated").exists()
    pytester.runpytest("--specgen", "--lf").assert_outcomes(failed=1)
    pytester.runpytest("--specgen", "-k", "plain and n:2").assert_outcomes(passed=1, deselected=9)
    pytester.runpytest("--specgen", "-x", "-k", "n:3").assert_outcomes(
        passed=2, failed=1, deselected=5
    )


def test_where_leaves_cases_out_and_a_bad_spec_is_an_error(pytester):
    write_spec("bench", SPEC + "where: n < 3", "a.yaml")
    write_spec("bench", "call: y\nchecks: {timing: }", "b.yaml")
    done = pytester.runpytest("--specgen", "bench", "--collect-only", "-q")
    done.stdout.fnmatch_lines(
        ["bench/a.yaml::plain", "*b.yaml:1:7: unknown name `y`", "5 tests collected, 1 error*"]
    )


def test_a_crash_fails_its_test_and_what_is_unproven_does_not_pass(pytester):
    crashing = "imports: [import os]\nvariants: {a: {call: '1'}, b: {call: os.abort()}}"
    write_spec("specs", f"{crashing}\nchecks: {{timing: {{repeats: 1}}}}", "a.yaml")
    write_spec("specs", "call: '1'\nchecks: {timing: {repeats: 1, min_speedup: 2}}", "b.yaml")
    write_spec("specs", SPEC + "imports: [import nowhere]", "c.yaml")
    done = pytester.runpytest("--specgen", "specs")
    done.assert_outcomes(passed=1, failed=1, skipped=11)
    assert "SIGABRT" in done.stdout.str()


@pytest.mark.slow
@pytest.mark.real_start
def test_under_xdist_no_test_runs_beside_a_timed_one(pytester):
    log = "import time\ndef log(who):\n    with open('log', 'a') as file:\n        print(who, file=file)\n    time.sleep(0.01)"
    write_spec(".", log, "logger.py")
    write_spec(
        "specs",
        "path: ..\nimports: [from logger import log]\ncall: log('timed') or 1\nchecks: {timing: {repeats: 30}}",
    )
    pytester.makepyfile(
        "import pytest, logger\n@pytest.mark.parametrize('n', range(40))\ndef test_other(n):\n    for _ in range(20): logger.log('other')"
    )
    done = pytester.runpytest_subprocess("--specgen", "-n2")
    done.assert_outcomes(passed=41)
    assert "the other workers wait" in done.stdout.str()
    lines = Path("log").read_text().split()
    start = lines.index("timed")
    assert (
        set(lines[start : start + lines.count("timed")]) == {"timed"} and "other" in lines[start:]
    )


@pytest.mark.real_start
def test_without_the_flag_it_collects_and_loads_nothing(pytester):
    write_spec("specs", SPEC)
    pytester.makepyfile("""
        import sys

        def test_modules():
            ours = [name for name in sys.modules if name.startswith(("specgen", "torch"))]
            assert ours == ["specgen", "specgen.pytest_plugin"]
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)

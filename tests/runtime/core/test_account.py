"""What the last line and the exit code say when something was asked for and not proven."""

import pytest

import specgen
from specgen.runtime.checks.latency import format_interval
from specgen.runtime.script.report import table_lines
from support import QUICK

PAIR = "inputs: {x: [8]}\nvariants: {a: {call: x * 2}, b: {call: x + x}%s}\n"
ABSENT = ", c: {imports: [import nowhere], call: x}"
LONE = "inputs: {x: [8]}\ncall: x * 2\n"


@pytest.mark.parametrize(
    ("spec", "code", "line"),
    [
        (PAIR % "" + "checks: {equivalence: }", 0, "OK: 1 pass"),
        (LONE + "checks: {equivalence: }", 0, "OK: 1 pass"),
        (PAIR % "" + "checks: {timing: {repeats: 3}}", 0, "OK: 2 pass (unchecked: b)"),
        (PAIR % ", c: {call: x}" + "checks: {equivalence: }", 1, "FAILED: 1 pass, 1 fail (c equi"),
        (PAIR % ABSENT + "checks: {equivalence: }", 0, "NOT PROVEN (c did not run)"),
        (
            PAIR % ", c: {call: x * 2, grad: disabled}"
            + "checks: {equivalence: {gradients: true}}",
            0,
            "NOT PROVEN (c skipped equivalence/gradients)",
        ),
        (PAIR % "" + "checks: {quality: }", 0, "NOT PROVEN (b is unchecked)"),
        (PAIR % "" + "checks: {explain: }", 3, "NOT PROVEN (nothing passed explain"),
        (LONE + "checks: {quality: }", 3, "NOT PROVEN (nothing passed quality"),
        (LONE + "checks: {stress: }", 3, "NOT PROVEN (nothing passed stress"),
        (LONE + "checks: {timing: {repeats: 3, min_speedup: 2}}", 3, "NOT PROVEN ("),
        (
            PAIR % "" + "checks: {stress: {parts: [layouts, weights], trials: 2}}",
            3,
            "NOT PROVEN (nothing passed stress/weights)",
        ),
        (
            PAIR.replace("x * 2", "x.argsort()").replace("x + x", "(x + 0).argsort()") % ""
            + "checks: {equivalence: {gradients: true}}",
            3,
            "NOT PROVEN (nothing passed equivalence/gradients",
        ),
    ],
)
def test_the_script_and_its_result_file_end_alike(run, spec, code, line):
    done = run(spec, *QUICK)
    last = done.printed.splitlines()[-1]
    assert done.code == code and last.startswith(line)
    loaded = specgen.load("results.json")
    assert (loaded.exit_code, loaded.conclusion, loaded.ok) == (code, last, line.startswith("OK"))


def test_strict_fails_what_is_not_proven(run):
    assert run(PAIR % ABSENT + "checks: {equivalence: }", "--strict").code == 1
    assert run(PAIR % "" + "checks: {quality: }", "--strict").code == 3


def test_a_result_tells_what_it_covered(run):
    done = run("""
        inputs: {x: [4, 8]}
        model: nn.Linear(8, 2)
        variants: {a: , b: {call: model(x + 0)}}
        checks: {equivalence: {gradients: true, trials: 3}}
        """)
    covered = done.one("b", "equivalence/gradients")["covered"]
    assert sorted(covered["tensors"]) == ["bias", "input x", "weight"]
    assert (covered["trials"], covered["phases"]) == (3, ["backward"])


@pytest.mark.parametrize("columns", [80, 100, 120])
@pytest.mark.slow
def test_all_that_is_printed_fits_the_terminal(run, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    checks = "checks: {equivalence: , quality: , timing: , latency: {requests: 30}}"
    done = run(PAIR % ", c: {call: x}" + checks, *QUICK)
    assert max(map(len, done.printed.splitlines()[:-1])) <= columns


def test_an_error_and_an_explanation_name_the_line_of_the_spec(run):
    done = run("""
        # A comment, which the script lacks.
        code: |
          def wrong(x):
              y = x.exp()

              return y * 3
        inputs: {x: [8]}
        variants:
          plain: {call: x.exp() * 2}
          wrong: {call: wrong(x)}
          raises:
            call: x.nothing
        checks: {equivalence: , explain: }
        """)
    assert "spec.yaml:12" in done.reason("raises")
    assert "spec.yaml:6" in done.printed


@pytest.mark.parametrize("cases", [("n=8", "n=32"), ("0", "2")])
def test_a_case_that_was_named_and_does_not_exist_is_told(run, specgen, cases):
    done = run("sweep: {n: [8, 33]}\n" + LONE + "checks: {equivalence: }", "--case", *cases)
    assert done.code == 3 and f"no case fits --case {cases[1]}" in done.printed
    assert specgen("run", "spec.yaml", *(f"--case={case}" for case in cases)).exit_code == 3


def test_an_interval_is_broken_where_nothing_else_can_give_way(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    lines = table_lines([["check", "result"], ["equivalence", "964 ns [0.00860, 114000]"]])
    assert max(map(len, lines)) <= 30 and "[0.00860," in "".join(lines)
    assert format_interval(964e-9, 860e-9, 1142e-9) == "964 ns [860, 1140]"

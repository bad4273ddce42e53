from pathlib import Path

import pytest

from result_files import result, save
from support import QUICK


def timed(baseline, variant, spread=0.005):
    return [
        result("a", seconds=baseline),
        result("b", seconds=variant, speedup=baseline / variant, spread=spread),
    ]


def kinds(output):
    return [
        (line.split(":")[0], line.split()[3])
        for line in output.splitlines()[:-1]
        if line[:5] != "note:"
    ]


@pytest.mark.parametrize(
    ("new", "code", "told"),
    [
        (timed(2, 1), 0, []),
        (timed(2.6, 1.3), 0, [("unclear", "a"), ("unclear", "b")]),
        (timed(4, 2), 1, [("regression", "a"), ("regression", "b")]),
        (timed(2, 1.1), 1, [("regression", "b")]),
        (timed(1.6, 0.88), 1, [("regression", "b"), ("unclear", "a")]),
        (timed(2, 1.1, spread=0.1), 0, [("unclear", "b")]),
        (timed(2, 0.8), 0, [("improved", "b")]),
        (timed(1, 1), 0, [("improved", "a"), ("changed", "b")]),
        (timed(2.4, 1), 0, [("unclear", "a"), ("unclear", "b")]),
    ],
)
def test_times_are_judged_by_ratio_and_absolutely(specgen, new, code, told):
    done = specgen("compare", save("old.json", timed(2, 1)), save("new.json", new))
    assert (done.exit_code, kinds(done.output)) == (code, told)


@pytest.mark.parametrize(
    ("old", "new", "code", "kind"),
    [
        (result(), result(status="fail"), 1, "regression"),
        (result(status="xfail"), result(status="error"), 1, "regression"),
        (result(), result(status="skipped"), 0, "unproven"),
        (result(status="fail"), result(), 0, "improved"),
        (result(peak_bytes=100), result(peak_bytes=106), 1, "regression"),
        (result(peak_bytes=0), result(peak_bytes=8), 1, "regression"),
        (result(peak_bytes=100), result(peak_bytes=104), 0, "changed"),
        (result(), result(case={"n": 1}), 3, "missing"),
        (result(), result("c", status="fail"), 1, "regression"),
    ],
)
def test_statuses_memory_and_missing_results(specgen, old, new, code, kind):
    done = specgen("compare", save("old.json", [old]), save("new.json", [new]))
    assert (done.exit_code, done.output.split(":")[0]) == (code, kind)


@pytest.mark.parametrize(
    ("state", "code", "kind"),
    [
        ({"calibration_seconds": 1e-6}, 1, "regression"),
        ({"calibration_seconds": 2e-6}, 0, "unclear"),
        ({"calibration_seconds": 1e-6, "busy": True}, 0, "unclear"),
    ],
)
def test_the_machines_own_change_is_no_regression(specgen, state, code, kind):
    old, new = result(seconds=1, calibration_seconds=1e-6), result(seconds=2, **state)
    done = specgen("compare", save("old.json", [old]), save("new.json", [new]))
    assert (done.exit_code, done.output.split(":")[0]) == (code, kind)


def test_flags(specgen):
    files = save("old.json", timed(2, 1)), save("new.json", timed(2.6, 1.43))
    for flags, code in [
        ("", 1),
        ("--threshold 20%", 0),
        ("--threshold 0.2", 0),
        ("--threshold 0.2 --strict", 1),
        ("--threshold 0.2 --drift 5%", 1),
        ("--threshold 20", 2),
    ]:
        assert specgen("compare", *files, *flags.split()).exit_code == code, flags


def test_on_another_machine_only_ratios_count(specgen):
    done = specgen(
        "compare",
        save("old.json", timed(2, 1), cpu="A"),
        save("new.json", timed(8, 4), cpu="B", torch="2.14.1"),
    )
    assert done.exit_code == 0
    assert "environment: torch: 2.13.0 -> 2.14.1\nenvironment: cpu: A -> B\n" in done.output


def test_real_files(specgen, run):
    spec = "inputs: {x: [1000]}\nvariants: {a: {call: x * 2}, b: {call: %s}}\nchecks: {equivalence: , timing: , memory: }"
    run(spec % "x + x", *QUICK)
    Path("results.json").rename("old.json")
    run(spec % "(x + x).neg()", *QUICK)
    note, verdict = specgen("compare", "old.json", "old.json").output.splitlines()
    assert "changed ones cannot be seen" in note
    assert verdict == "NO REGRESSION SHOWN at a threshold of 5%: 5 compared"
    done = specgen("compare", "old.json", "results.json")
    assert (
        done.exit_code == 1
        and "pass -> fail" in done.output
        and "4,000 -> 8,000 bytes" in done.output
    )


@pytest.mark.parametrize("command", ["compare bad.json bad.json", "report bad.json"])
@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b'{"format": 1, "spec": "a", "results": [{"ca', "cut short"),
        (b"", "cut short"),
        (b"\x89PNG\r\n", "not JSON"),
        (b'{"benchmarks": []}', "not a specgen result file"),
        (b"[]", "not a specgen result file"),
        (b'{"format": 2, "results": 7}', "upgrade"),
        (
            b'{"format": 1, "spec": "a", "environment": {"torch": ""}, "results": [{}]}',
            "$.results[0]",
        ),
    ],
)
def test_unusable_files(specgen, command, content, told):
    Path("bad.json").write_bytes(content)
    done = specgen(*command.split())
    assert done.exit_code == 2 and told in done.output


def test_a_file_that_windows_saved_again_still_opens(specgen):
    text = Path(save("old.json", timed(2, 1))).read_text()
    Path("new.json").write_text(text, "utf-16")
    assert specgen("compare", "old.json", "new.json").exit_code == 0

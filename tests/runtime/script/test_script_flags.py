import json
import os
import pty
import random
import signal
import subprocess
import sys

import numpy
import pytest
import torch

from support import QUICK, build_script, read_results, write_spec

SPEC = """
    description: 100% sure, says %(prog)s
    params: {batch_size: 2, label: a, seed: 1}
    sweep:
      - {rows: [1, 2], columns: [3]}
      - {rows: [5], columns: [6, 7]}
    where: columns != 7
    inputs: {x: [rows, columns]}
    variants: {a: {call: x * 2}, b: {call: x + x}, c: {call: 2 * x}}
    checks: {equivalence: , timing: }
    """


def cases(run, *args):
    done = run(SPEC, "--check", "equivalence", "--variant", "b", *args)
    return [tuple(result["case"].values()) for result in done.results]


def test_cases_run_in_order_and_hold_every_param(run):
    assert cases(run) == [(2, "a", 1, 1, 3), (2, "a", 1, 2, 3), (2, "a", 1, 5, 6)]


def test_values_are_json_or_text_and_several_sweep(run):
    found = cases(
        run, "--rows", 4, "--columns", 1, "--label", "x y", "[1]", "-2.5", "NaN", "--set", "seed=9"
    )
    assert found == [(2, label, 9, 4, 1) for label in ("x y", [1], -2.5, "nan")]


def test_later_arguments_win_over_a_file(run, tmp_path):
    text = '\ufeff# sizes\r\n--batch-size 8 --rows 1\r\n\r\n--label "C:\\a b"  # a path\r\n'
    (tmp_path / "args.txt").write_bytes(text.encode())
    assert cases(run, "@args.txt", "--set", "batch_size=9", "--case", 0) == [
        (9, "C:\\a b", 1, 1, 3)
    ]


def test_case_filters(run):
    assert [case[3] for case in cases(run, "--case", 0, 2)] == [1, 5]
    assert [case[3] for case in cases(run, "--case", "rows=2", "rows=5", "columns=3")] == [2]


def test_timing_brings_equivalence_and_the_baseline_stays(run):
    done = run(SPEC, "--check", "timing", "--variant", "c", "--case", 0, *QUICK)
    assert [(r["variant"], r["check"]) for r in done.results] == [
        ("c", "equivalence"),
        ("a", "timing"),
        ("c", "timing"),
    ]


@pytest.mark.parametrize(
    ("args", "code", "told"),
    [
        ("--help", 0, "100% sure, says %(prog)s"),
        ("--list", 0, "case 2: batch_size=2 label=a seed=1 rows=5 columns=6 on cpu"),
        ("--batch", 2, "unrecognized"),
        ("--set nope=1", 2, "cannot set 'nope'"),
        ("--set rows", 2, "NAME=VALUE"),
        ("--set dtype=half", 2, "bfloat16"),
        ("--set threads=0", 2, "threads"),
        ("--repeats 0", 2, "above 0"),
        ("--budget nan", 2, "above 0"),
        ("@missing.txt", 2, "missing.txt"),
        ("--json .", 2, "cannot write"),
        ("--variant nope", 3, "choose from a, b, c"),
        ("--check speed", 3, "choose from equivalence, timing"),
        ("--case 9", 3, "no case"),
        ("--variant a --check equivalence", 3, "NOT PROVEN"),
        ("--device gpu", 3, "no device gpu"),
        ("--device cuda:63", 3, "skipped"),
        ("--device cpu cuda:63 --check equivalence", 0, "OK"),
        ("--device cpu cuda:63 --check equivalence --strict", 1, "FAILED"),
        ("--rows oops", 1, "x = torch.randn(rows, columns)"),
    ],
)
@pytest.mark.sampled
def test_exit_codes(run, args, code, told):
    done = run(SPEC, *args.split())
    assert done.code == code and told in done.printed


def test_finished_results_survive_a_kill(tmp_path):
    script = build_script(
        tmp_path,
        """
        imports: [import os]
        variants: {a: {call: "1"}, b: {call: "1"}, fatal: {call: "os.kill(os.getpid(), 9)"}}
        checks: {equivalence: }
        """,
    )
    saved = tmp_path / "new/results.json"
    done = subprocess.run([sys.executable, script, "--json", saved], capture_output=True)
    assert done.returncode == -signal.SIGKILL
    assert [r["variant"] for r in read_results(saved)] == ["b"]
    assert json.loads(saved.read_text())["environment"].keys() >= {
        "torch",
        "cpu",
        "threads",
        "tf32",
    }


def test_progress_shows_only_on_a_terminal(run, tmp_path):
    assert "case 1 of" not in run(SPEC, "--check", "equivalence").printed
    reader, terminal = pty.openpty()
    command = [sys.executable, tmp_path / "generated/spec.py", "--check", "equivalence"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"case 3 of 3: equivalence" in os.read(reader, 4096)


def test_an_absent_device_is_told_once_and_not_counted(run):
    done = run(SPEC, "--device", "cpu", "cuda:63", "--check", "equivalence")
    assert done.printed.count("not available") == 1 and done.printed.endswith("OK: 6 pass\n")
    assert [r["status"] for r in done.results if r.get("absent_device")] == ["skipped"] * 6


def test_a_warning_is_one_line_once(run):
    call = "warnings.warn('Careful.\\n' + 'More. ' * 500)"
    done = run(f"imports: [import warnings]\ncall: {call}\nchecks: {{timing: }}", *QUICK)
    (line,) = [line for line in done.printed.splitlines() if "More." in line]
    assert line.startswith("warning: Careful. More.") and len(line) < 160


def test_a_speed_up_without_equivalence_is_called_unchecked(run):
    spec = "inputs: {x: [8, 8]}\nvariants: {a: {call: x @ x}, b: {call: x}}\nchecks: {timing: }"
    assert "\nunchecked: " in run(spec, *QUICK).printed
    assert "unchecked" not in run(SPEC, "--case", 0, *QUICK).printed


@pytest.mark.parametrize("code", ["1 / 0", "class Net(nn.Modul): pass", "from torch import nope"])
def test_an_exception_in_code_is_a_result_that_names_its_line(run, code):
    spec = f"code: |\n  {code}\ncall: '1'\nchecks: {{timing: }}"
    done = run(spec)
    assert done.code == 1 and code.partition(":")[0] in done.reason("eager", "timing/forward")
    assert "Traceback" not in done.printed and run(spec, "--help").code == 0


def test_code_draws_from_seed_0_in_a_script_as_under_run(run, run_suite):
    random.seed(0)
    numpy.random.seed(0)
    drawn = [torch.rand((), generator=torch.Generator().manual_seed(0)).item()]
    drawn += [random.random(), numpy.random.rand()]
    spec = f"""
        imports: [import random, import numpy]
        code: DRAWN = [torch.rand(()).item(), random.random(), numpy.random.rand()]
        call: DRAWN
        checks: {{equivalence: {{assert: ["DRAWN == {drawn}"]}}}}
        """
    write_spec("specs", spec)
    assert run(spec).code == 0 and run_suite().code == 0

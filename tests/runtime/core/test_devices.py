"""The device-generic path. A registration lasts, so each run has a process of its own."""

import os
import subprocess
import sys

import pytest

from support import ROOT, build_script, read_results, write_spec

pytestmark = pytest.mark.slow


def run_on_toy(folder, spec):
    script = build_script(folder, "imports: [import python_device]\n" + spec)
    command = [sys.executable, script, "--json", "r.json", "--budget", "0.05"]
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    return read_results(folder / "r.json")


def test_checks_on_a_registered_device(tmp_path):
    results = run_on_toy(
        tmp_path,
        """
devices: ["toy:0", "toy:1"]
inputs: {base: [16, 16], x: "base[1:, ::2]"}
variants: {cpu: {device: cpu, call: x.sin()}, same: {call: x.sin()}, wrong: {call: x.cos()}}
checks:
  equivalence: {assert: ["x.device.type == device.type and x.stride() == (16, 2)"]}
  timing: {assert: ["python_device.calls['synchronize'] > 10"]}
  memory: {assert: [peak_bytes == 15 * 8 * 4]}
  profile:
""",
    )
    on = {
        device: [r["status"] for r in results if r["device"] == device]
        for device in ("toy:0", "toy:1")
    }
    assert on["toy:0"] == ["pass", "fail", "pass", "inconclusive"] + ["pass"] * 4
    assert set(on["toy:1"]) == {"skipped"}


def test_training_on_a_registered_device(tmp_path):
    results = run_on_toy(
        tmp_path,
        """
inputs: {x: [8, 4]}
model: nn.Linear(4, 2)
train:
  loss: output.square().mean()
  optimizer: torch.optim.SGD(model.parameters(), 0.1, foreach=False)
  fresh_inputs: true
variants: {cpu: , toy: {device: toy}}
checks: {equivalence: , timing: , loss_curve: {steps: 3}}
""",
    )
    assert [r["status"] for r in results if r["device"] == "toy"] == ["pass"] * 4


def test_a_device_without_float64_has_its_referee_on_the_cpu(tmp_path):
    results = run_on_toy(
        tmp_path,
        """
code: python_device.faults.add("no float64")
devices: [toy]
inputs: {x: [256]}
variants: {a: {call: x + 1000 - 1000}, b: {call: x + 3000 - 3000}}
checks: {equivalence: }
""",
    )
    assert results[0]["status"] == "pass" and results[0]["metrics"]["float64_error"] > 1e-5


STICKY = """
devices: [toy]
inputs: {x: [8]}
variants: {a: {call: x * 2}, bad: {call: python_device.poison()}, later: {call: x + x}}
checks: {equivalence: }
"""


def test_an_error_that_sticks_is_not_blamed_on_later_variants(tmp_path):
    bad, later = run_on_toy(tmp_path, STICKY)
    assert (bad["status"], later["status"]) == ("error", "skipped")
    assert "bad left toy unusable" in later["reason"]


STRAYS = {
    "code": "call: x * 2, code: python_device.stray(0)",
    "excused": "call: python_device.stray(x * 2), known_failures: [{reason: it strays}]",
}


@pytest.mark.one_in(1)
@pytest.mark.parametrize("place", STRAYS)
def test_an_illegal_access_is_the_error_of_the_variant_that_made_it(tmp_path, place):
    results = run_on_toy(tmp_path, STICKY.replace("call: python_device.poison()", STRAYS[place]))
    errors = [r for r in results if r["status"] == "error"]
    assert {r["variant"] for r in errors} == {"bad"} and "device-side" in errors[0]["reason"]
    assert [r["status"] for r in results if r["variant"] == "later"] == ["skipped"]


@pytest.mark.one_in(1)
@pytest.mark.parametrize("later", ["", ", later: {call: x + x}"])
def test_an_illegal_access_that_the_variant_never_waits_for(tmp_path, later):
    """An assertion is the last of its code to run."""
    bad = "{call: x * 2, checks: {memory: {assert: [python_device.stray(True)]}}}"
    variants = f"variants: {{a: {{call: x * 2}}, bad: {bad}{later}}}"
    spec = f"devices: [toy]\ninputs: {{x: [8]}}\n{variants}\nchecks: {{memory: }}"
    assert [r["variant"] for r in run_on_toy(tmp_path, spec) if r["status"] == "error"] == ["bad"]


def test_work_on_another_stream_is_read_when_it_is_done(tmp_path):
    results = run_on_toy(
        tmp_path,
        """
devices: [toy]
inputs: {x: [8]}
variants:
  plain: {call: x * 2}
  in_call: {call: python_device.aside(x * 2)}
  in_output: {call: x * 2, output: python_device.aside(output)}
  in_inputs: {call: x * 2, inputs: {x: python_device.aside(x)}, output: output}
checks: {equivalence: }
""",
    )
    assert [r["status"] for r in results] == ["pass"] * 3


@pytest.mark.one_in(1)
@pytest.mark.parametrize(("call", "convolves"), [("x @ x", False), ("F.conv2d(x, x)", True)])
def test_only_work_with_convolutions_is_held_to_their_peak(tmp_path, call, convolves):
    """cuDNN runs them in TF32, which is several times quicker than its float32 matmuls."""
    (result,) = run_on_toy(
        tmp_path,
        f"""
code: |
  import time, types
  python_device.module.get_device_properties = lambda _: types.SimpleNamespace(L2_cache_size=4096)
  ran = set()
  torch.conv2d = lambda *args: ran.add("conv2d") or time.sleep(0.03)
  torch.mm = lambda a, b, out: time.sleep(len(a) * 1e-4)
devices: [toy]
inputs: {{x: [2, 2, 4, 4]}}
call: {call}
checks: {{timing: {{roofline: true, assert: ['("conv2d" in ran) == {convolves}']}}}}
""",
    )
    assert result["status"] == "pass"


def test_run_goes_on_after_an_error_that_sticks(run_suite, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    write_spec("specs", "imports: [import python_device]" + STICKY)
    bad, later = run_suite().results
    assert (bad["status"], later["status"]) == ("error", "pass")
    assert "device-side assert" in bad["reason"]

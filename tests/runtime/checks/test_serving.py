"""data, quality, latency, the footprint, choose and the closing table."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import write_spec

QUALITY = """
data:
  rows: "(torch.full((2, 8), float(n)) + torch.arange(8) for n in range(1, 21))"
  label: "[7] * 20"
inputs: {x: rows}
variants:
  exact: {call: x * 1}
  near: {call: x + 0.01, lossy: true}
  one_bad: {call: "x.flip(1) if x[0, 0] == 13 else x * 1", lossy: true}
checks:
  equivalence:
  quality:
    metrics:
      cosine:
      relative_error:
      sqnr:
      kl:
      top1:
      accuracy: (output.argmax(1) == label).float().mean()
    assert: [%s]
  timing: {budget: 0.02}
choose: {%s}
"""


def test_quality_judges_a_lossy_variant_on_every_item(run):
    found = run(QUALITY % ("cosine.min > 0.999", "minimize: quality.kl.max"))
    assert (found.status("near", "quality/quality"), found.status("near")) == ("pass", "")
    bad, row = found.one("one_bad", "quality/quality"), torch.arange(13.0, 21)
    assert bad["status"] == "fail" and "min 0.96" in bad["reason"]
    scores = bad["metrics"]
    assert scores["cosine"]["min"] == pytest.approx(float(row @ row.flip(0) / (row @ row)))
    error = float((row - row.flip(0)).norm() / row.norm())
    assert scores["relative_error"]["max"] == pytest.approx(error)
    assert scores["sqnr"]["min"] == pytest.approx(-20 * math.log10(error))
    kl = torch.kl_div(row.flip(0).log_softmax(0), row.softmax(0), reduction=2)
    assert scores["kl"]["max"] == pytest.approx(float(kl), rel=1e-5)
    assert {scores[k]["worst_item"] for k in ("cosine", "sqnr", "kl", "top1", "accuracy")} == {12}
    assert scores["accuracy"]["change"] == pytest.approx(-0.05)
    first = found.one("exact", "quality/quality")["metrics"]
    assert "cosine" not in first and first["accuracy"]["low"] < first["accuracy"]["mean"] == 1
    assert found.metric("near", "timing/forward", "checked") is True
    assert found.metric("one_bad", "timing/forward", "speedup") is None
    assert found.metric("near", "choose/choose", "chosen") == ["near"]


def test_a_lossy_variant_with_no_assertion_is_unchecked_and_never_chosen(run):
    found = run(QUALITY % ("", "maximize: quality.accuracy"))
    assert found.metric("near", "timing/forward", "checked") is False
    assert found.metric("exact", "choose/choose", "chosen") == ["exact"] and found.code == 3


def test_a_variant_that_is_not_lossy_must_agree_on_every_item(run):
    found = run(QUALITY.replace('x * 1", lossy: true', 'x * 1"') % ("", "minimize: timing.seconds"))
    assert found.status("one_bad") == "fail"
    assert "not `lossy`, and on item 12" in found.reason("one_bad", "quality/quality")


def test_a_nan_never_passes(run):
    found = run(
        QUALITY.replace("x + 0.01", "x * 0 / (x.min() - 3)") % ("", "minimize: timing.seconds")
    )
    assert found.reason("near", "quality/quality") == "cosine is NaN on item 2"


FILE = """
data: {text: "%s"}
inputs: {x: torch.ones(len(text))}
variants: {plain: {call: x * 2}, mine: {call: "x + x[:3].sum() / 3"}}
checks: {quality: }
"""
LINES = "(spec_folder / 'lines.txt').read_text().splitlines()"


@pytest.mark.parametrize(
    ("content", "expression", "told"),
    [
        (None, LINES, "No such file or directory"),
        ("", LINES, "data `text` has no items"),
        ("abc", LINES.removesuffix(".splitlines()"), "is one str, not a list of items"),
    ],
)
def test_bad_data_gets_a_clear_error(run, tmp_path, content, expression, told):
    if content is not None:
        (tmp_path / "lines.txt").write_text(content)
    found = run(FILE % expression)
    assert found.code == 1 and told in found.reason("mine", "quality/quality")


def test_data_of_two_lengths_is_refused(run):
    found = run((QUALITY % ("", "minimize: timing.seconds")).replace("* 20", "* 19"))
    assert "`label` ends after 19 items, and `rows` goes on" in found.reason(
        "near", "quality/quality"
    )


def test_a_moved_project_finds_its_data_from_any_folder(specgen, tmp_path):
    write_spec(tmp_path, FILE % LINES, "one/specs/deep/spec.yaml")
    Path("one/specs/deep/lines.txt").write_text("abc\nabcd\n")
    assert specgen("build", "one/specs").exit_code == 0
    Path("one").rename("two")
    command = [sys.executable, tmp_path / "two/generated/deep/spec.py"]
    assert "2 items" in subprocess.run(command, cwd="/", capture_output=True, text=True).stdout


def test_equivalence_takes_a_second_item_and_its_repro_too(specgen, tmp_path):
    spec = (
        (FILE % LINES).replace("quality", "equivalence").replace("x[:3].sum() / 3", "x.sum() / 3")
    )
    write_spec(tmp_path, spec)
    Path("lines.txt").write_text("abc\nabcd\n")
    done = specgen("repro", "spec.yaml", "-o", "r.py")
    assert done.exit_code == 0 and "in trial 2" in Path("r.py").read_text(), done.output


def test_items_are_read_as_they_are_needed(run):
    found = run("""
        imports: [import weakref]
        code: |
          alive, most = weakref.WeakValueDictionary(), [0]

          class Rows(torch.utils.data.Dataset):
              def __len__(self):
                  return 200

              def __getitem__(self, index):
                  alive[index] = row = torch.randn(4)
                  most[0] = max(most[0], len(alive))
                  return row
        data: {row: Rows()}
        inputs: {x: row}
        variants: {plain: {call: x * 2}, mine: {call: x + x}}
        checks:
          quality: {assert: [items == 200, "most[0] < 10"]}
          latency: {assert: [requests == 400, "most[0] < 30"]}
        """)
    assert found.code == 0


LATENCY = """
threads: 1
imports: [import time]
data: {length: "range(2, 12)"}
inputs: {x: torch.randn(length)}
variants:
  plain: {call: x * 2}
  mine: {%s}
checks: {equivalence: , latency: {requests: %d}}
choose: {minimize: latency.p50}
"""


def test_a_percentile_needs_enough_requests(run):
    found = run(LATENCY % ("call: time.sleep(0.003) or x + x", 50))
    result = found.one("mine", "latency/latency")
    assert result["reason"] == "p99 needs 368 requests, and there were 50"
    metrics = result["metrics"]
    assert "p99" not in metrics and 0.003 < metrics["p50_low"] <= metrics["p50"] <= metrics["p90"]
    assert metrics["p50_ratio"] > 1 and metrics["checked"]
    table = found.printed.rpartition("| variant | verdict")[2].splitlines()
    assert "plain" in table[2] and "best" in table[2] and "p50" in table[3]


def test_a_wrong_variant_gets_no_ratio_and_is_not_chosen(run):
    found = run(
        LATENCY.replace("call: x * 2", "call: time.sleep(0.001) or x * 2") % ("call: x", 50)
    )
    assert found.metric("mine", "latency/latency", "p50_ratio") is None
    assert found.metric("plain", "choose/choose", "chosen") == ["plain"]


@pytest.mark.slow
def test_a_request_that_compiles_is_never_timed(run):
    mine = "call: x + x, backend: compile, options: {backend: eager, dynamic: false}"
    text = LATENCY.replace("range(2, 12)", "[2] * 12 + [3, 4, 5]") % (mine, 15)
    result = run(text.replace("equivalence: ,", "")).one("mine", "latency/latency")
    assert (result["metrics"]["recompiles"], len(result["samples"])) == (3, 15)


FOOTPRINT = """
threads: 1
model: nn.Sequential(tied := nn.Linear(4096, 4096, bias=False), tied)
inputs: {x: [1, 4096]}
variants:
  float32:
  half: {dtype: bfloat16}
  int8: {model: "torch.ao.quantization.quantize_dynamic(model[:1], {nn.Linear})", lossy: true}
  onnx: {backend: onnxruntime}
checks: {memory: {footprint: true}}
"""


@pytest.mark.slow
def test_the_footprint_is_that_of_the_variant_alone(run_suite, tmp_path):
    write_spec(tmp_path, FOOTPRINT, "specs/spec.yaml")
    found = run_suite()
    for name, mebibytes in {"float32": 64, "half": 32, "int8": 16, "onnx": 64}.items():
        metrics = found.one(name, "memory/forward")["metrics"]
        assert metrics["weight_bytes"] / 2**20 == pytest.approx(mebibytes, rel=0.01)
        # ONNX Runtime packs the weight once for each of its two uses.
        assert (
            mebibytes <= metrics["resident_bytes"] / 2**20 < mebibytes * (1 + (name == "onnx")) + 45
        )
    assert "without weights" in found.printed


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (("minimize: latency.p50", "minimize: latency.p55"), "`latency` has no metric `p55`"),
        (("minimize: latency.p50", "minimize: timing.seconds"), "has no check `timing`"),
        (("equivalence: ", "quality: {metrics: {cosin: }}"), "did you mean `cosine`?"),
        (("plain: {call: x * 2", "plain: {lossy: true, call: x * 2"), "cannot be lossy"),
    ],
)
def test_mistakes_in_the_spec(specgen, tmp_path, change, told):
    write_spec(tmp_path, (LATENCY % ("call: x + x", 50)).replace(*change))
    assert told in specgen("validate", "spec.yaml").output

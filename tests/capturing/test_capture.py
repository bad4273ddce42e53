import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import wait_for, write_spec

SPEC = """
threads: 1
params: {width: 96}
code: |
  class Net(nn.Module):
      def __init__(self, width):
          super().__init__()
          self.bag, self.norm = nn.EmbeddingBag(50, width), nn.BatchNorm1d(width)
          self.up, self.down = nn.Linear(width, 2048), nn.Linear(2048, width)

      def forward(self, ids, offsets):
          x = self.norm(self.bag(ids, offsets))
          x = self.down(self.up(x).abs().add(1).log())
          return torch.cat([x, x.T.contiguous().T], 1)[:, ids[:3]]
model: Net(width if (spec_folder / "spec.yaml").exists() else None)
inputs:
  ids: {shape: [4000], dtype: int64, range: [0, 50]}
  offsets: torch.arange(0, 4000, 20)
checks: {equivalence: }
"""


@pytest.fixture(autouse=True)
def spec(tmp_path):
    write_spec(tmp_path, SPEC)


def passes(specgen):
    done = specgen("run", "out", "--check", "equivalence", "--strict", "--json", "r.json")
    assert done.exit_code == 0, done.output
    return json.loads(Path("r.json").read_text())["results"]


@pytest.mark.slow
def test_each_operator_gets_a_spec_that_passes_with_its_real_arguments(specgen):
    assert specgen("capture", "spec.yaml", "-o", "out", "--top", "20").exit_code == 0
    found = {path.stem: yaml.safe_load(path.read_text()) for path in Path("out").iterdir()}
    assert {"addmm", "log", "cat", "index", "native_batch_norm"} <= found.keys()
    shapes = sorted((g["mat2_shape"], g["mat2_strides"]) for g in found["addmm"]["sweep"])
    assert shapes == [([[96, 2048]], [[1, 96]]), ([[2048, 96]], [[1, 2048]])]
    assert {result["spec"] for result in passes(specgen)} == found.keys()


@pytest.mark.slow
def test_by_module_and_edits_are_never_lost(specgen):
    words = "capture", "spec.yaml", "-o", "out", "--by", "module", "--top", "1"
    assert specgen(*words).exit_code == 0
    (path,) = Path("out").iterdir()
    assert {result["case"]["path"] for result in passes(specgen)} == {"up", "down"}
    path.write_text(edited := path.read_text().replace("# mine:", "mine:"))
    done = specgen(*words)
    assert done.exit_code == 1 and "edited" in done.output and path.read_text() == edited


@pytest.mark.slow
def test_an_interrupt_exits_as_in_every_other_command(tmp_path):
    call = "(open('began', 'w'), time.sleep(60))"
    write_spec(tmp_path, f"imports: [import time]\ncall: {call}\nchecks: {{timing: }}")
    command = [sys.executable, "-m", "specgen", "capture", "spec.yaml", "-o", "out"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as process:
        wait_for((tmp_path / "began").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130

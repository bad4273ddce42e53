"""Building a spec and running its script, in this process so that torch loads once."""

import contextlib
import functools
import io
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from unittest import mock

import pytest

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "specgen", "run"]
QUICK = ("--budget", "0.02")
REAL_TIMES = os.times


def hide_other_tests():
    """Or timing would find the machine busy: this process claims more than all CPU time,
    as the system's count moves in ticks that can outlast a test's timing."""
    os.times = lambda: os.times_result((time.monotonic() * 1e4, *REAL_TIMES()[1:]))


@contextlib.contextmanager
def every_core_busy():
    spin = [sys.executable, "-S", "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(3 * len(os.sched_getaffinity(0)))]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


@dataclass
class Run:
    code: int
    printed: str
    results: list

    def find(self, variant, where, **case):
        return [
            result
            for result in self.results
            if result["variant"] == variant
            and f"{result['check']}/{result['part']}" == where
            and case.items() <= result["case"].items()
        ]

    def one(self, variant, where, **case):
        found = self.find(variant, where, **case)
        assert len(found) == 1, self.printed
        return found[0]

    def status(self, variant, where="equivalence/output", **case):
        return "+".join(sorted({r["status"] for r in self.find(variant, where, **case)}))

    def reason(self, variant, where="equivalence/output", **case):
        return self.one(variant, where, **case)["reason"]

    def metric(self, variant, where, name, **case):
        return self.one(variant, where, **case)["metrics"].get(name)


def write_spec(folder, text, name="spec.yaml"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def build_script(folder, text, name="spec"):
    # Imported here, as machines that only run built scripts lack the compiler.
    from specgen.compiler.api import compile_spec
    from specgen.compiler.emitting.render import Origin

    script = Path(folder, "generated", f"{name}.py")
    script.parent.mkdir(exist_ok=True)
    spec = write_spec(folder, text, f"{name}.yaml")
    script.write_text(compile_spec(spec, Origin(spec.name, folder="..")), "utf-8")
    return script


def read_results(path):
    if not path.exists():
        return []
    saved = json.loads(path.read_text("utf-8"), parse_constant=refuse_constant)
    with contextlib.suppress(ModuleNotFoundError):
        import jsonschema

        schema = json.loads((ROOT / "schema/results.schema.json").read_text("utf-8"))
        jsonschema.Draft7Validator(schema).validate(saved)
    return saved["results"]


@functools.cache
def compiled_section(text):
    return compile(text, "", "exec")


def moved(code, file, lines):
    inner = (moved(c, file, lines) if isinstance(c, CodeType) else c for c in code.co_consts)
    first = code.co_firstlineno + lines
    return code.replace(co_filename=file, co_firstlineno=first, co_consts=tuple(inner))


def run_as_main(script):
    """Compiling the harness would be a third of a short test, so each section is compiled once."""
    module, lines = ModuleType("__main__"), 0
    module.__file__ = str(script)
    scenario, mark, harness = Path(script).read_text("utf-8").rpartition("\n# fmt: off\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", module)
        for section in [scenario + mark, *re.split("(?m)^(?=# ---- )", harness)]:
            exec(moved(compiled_section(section), str(script), lines), vars(module))
            lines += section.count("\n")


def run_script(script, *args, folder):
    saved, printed = Path(folder, "results.json"), io.StringIO()
    saved.unlink(missing_ok=True)
    words = [str(script), "--json", str(saved), "--out", str(Path(folder, "out")), *map(str, args)]
    with (
        mock.patch.object(sys, "argv", words),
        mock.patch.object(sys, "path", list(sys.path)),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        try:
            run_as_main(script)
        except SystemExit as stop:
            code = stop.code
    print(printed.getvalue())
    return Run(code, printed.getvalue(), read_results(saved))


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"


def wait_for(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)

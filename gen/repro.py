"""`specgen repro`: the shortest plain torch script that shows one result."""

import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from .compiler.analysis.model import Spec
from .compiler.api import Compiled, compile_file, with_stress
from .compiler.emitting.render import Origin
from .compiler.emitting.repro import REPRO_SIGNATURE, as_compared, render_repro
from .console import complain
from .errors import Fault, NothingMatched, UsageFault
from .files import write_atomically
from .results.reading import label_of
from .running.environments import Environment
from .running.jobs import Planner
from .running.selection import Selection
from .running.supervise import ScriptRun
from .runtime.core.results import Record, Status

SHOWN_FIRST = (Status.FAIL, Status.ERROR, Status.XFAIL, Status.PASS)
CHECKS = ("equivalence", "stress", "timing")
RAISED_BY_CHECK = r"torch/testing/_comparison.py|AssertionError: the bits differ"


def run_check(compiled: Compiled, selection: Selection, timeout: float) -> list[Record]:
    records: list[Record] = []
    name = compiled.spec.name
    checks, script = list(selection.checks), Path(f"{name}.py").absolute()
    launch = Planner(selection).launch(name, script, compiled, checks, Environment())
    ScriptRun(
        replace(launch, wants_facts=True),
        timeout,
        lambda name, found: None,
        lambda found, unit: records.extend(found),
        is_quiet=True,
    ).run()
    return [launch.labels | record for record in records]


def choose_result(records: list[Record], spec: Spec, selection: Selection, part: str) -> Record:
    if broken := [record for record in records if record["check"] == "load"]:
        raise Fault(f"the script did not run: {broken[0]['reason']}")
    matching = [
        record
        for record in records
        if record["check"] in selection.checks
        and part in ("", record["part"])
        and record["variant"] in (selection.variants or [record["variant"]])
    ]
    if not matching:
        raise NothingMatched(
            "the filters match no result; the baseline has none of its own for equivalence"
        )
    shown = [
        record
        for record in matching
        if record["status"] in SHOWN_FIRST
        and (record["check"] != "stress" or "counterexample" in record["metrics"])
    ]
    if not shown and matching[0]["status"] == Status.PASS:
        raise NothingMatched("there is nothing to show: stress found no counterexample")
    if not shown:
        raise NothingMatched(
            f"there is nothing to show: {label_of(matching[0])} is {matching[0]['status']}: {matching[0]['reason']}"
        )
    return min(
        shown, key=lambda r: (SHOWN_FIRST.index(r["status"]), r["variant"] == spec.variants[0].name)
    )


def confirm(text: str, record: Record, timeout: float) -> bool:
    """Whether the repro does what the check did. One that does not would mislead."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "repro_check.py")
        script.write_text(text, "utf-8")
        try:
            done = subprocess.run(
                [sys.executable, script],
                capture_output=True,
                text=True,
                timeout=timeout + 60,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            return "hung" in (record["reason"] or "")
    if record["status"] == Status.PASS or (
        record["check"] == "timing" and record["status"] == Status.FAIL
    ):
        agrees = done.returncode == 0
    else:
        raised_by_check = re.search(RAISED_BY_CHECK, done.stderr) is not None
        agrees = done.returncode != 0 and (raised_by_check or record["status"] != Status.FAIL)
    if not agrees:
        complain(done.stderr[-1500:])
    return agrees


def write_repro(
    path: Path, selection: Selection, check: str | None, out: Path | None, timeout: float
) -> int:
    compiled = compile_file(path)
    if selection.adds_stress() or (check or "").startswith("stress"):
        compiled = with_stress(compiled, Origin(path.name))
    spec = compiled.spec
    kind, _, part = (check or ("stress" if selection.adds_stress() else "")).partition("/")
    compared = [name for name in CHECKS[:2] if name in spec.checks]
    kinds = [kind] if kind else compared or [name for name in CHECKS if name in spec.checks]
    if not kinds or kinds[0] not in CHECKS:
        raise UsageFault("a repro shows a result of equivalence or timing, or one of stress")
    if out and out.is_file() and REPRO_SIGNATURE.encode() not in out.read_bytes()[:400]:
        raise Fault(f"{out} was not written by `specgen repro`; move it away, or use another -o")
    selection = replace(selection, checks=kinds)
    selection.check_against([spec])
    record = choose_result(run_check(compiled, selection, timeout), spec, selection, part)
    text = render_repro(spec, record)
    if out:
        write_atomically(out, text.encode())
    else:
        sys.stdout.buffer.write(text.encode())
    complain(
        f"{f'wrote {out}, which' if out else 'this'} shows {record['status']}: {label_of(record)}"
    )
    if not confirm(text, as_compared(record), timeout):
        raise Fault("the repro does not behave as the check did; look it over before you share it")
    return 0

"""`specgen repro`: the shortest plain torch script that shows one result."""

import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .compiler.analysis.model import Spec
from .compiler.api import Compiled, compile_file, only_checks, with_checks
from .compiler.emitting.operator_repro import render_operator
from .compiler.emitting.property_repro import render_property
from .compiler.emitting.region import render_region
from .compiler.emitting.repro import REPRO_SIGNATURE, as_compared, render_repro
from .console import complain
from .errors import Fault, NothingMatched, UsageFault
from .files import write_atomically
from .results.reading import label_of
from .running.jobs import Planner
from .running.local import run_quietly
from .running.selection import Selection
from .runtime.checks.stress.probes import BOUNDS
from .runtime.core.results import Record, Status

SHOWN_FIRST = (Status.FAIL, Status.ERROR, Status.XFAIL, Status.PASS)
CHECKS = ("equivalence", "stress", "timing")
UNLIKE_THE_CHECK = "the repro does not behave as the check did; look it over before you share it"
UNSHOWN_PATHS = r"the |.*, at its "  # What only the harness keeps.
RAISED_BY_CHECK = (
    r"torch/testing/_comparison.py|AssertionError: the (bits|backward) differ|OpCheckError"
)


def run_check(compiled: Compiled, selection: Selection, timeout: float) -> list[Record]:
    return run_quietly(
        replace(Planner(selection).launch_alone(compiled), wants_facts=True), timeout
    )


def choose_result(records: list[Record], spec: Spec, selection: Selection, part: str) -> Record:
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
    if not (plain := [record for record in shown if record["part"] != BOUNDS]):
        replay = shown[0]["metrics"]["replay"]
        raise NothingMatched(f"plain torch has no guard bands; share the script, with {replay}")
    return min(
        plain, key=lambda r: (SHOWN_FIRST.index(r["status"]), r["variant"] == spec.variants[0].name)
    )


def confirm(text: str, record: Record, timeout: float, beside: dict[str, bytes]) -> bool:
    """Whether the repro does what the check did. One that does not would mislead."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "repro_check.py")
        script.write_text(text, "utf-8")
        for name, content in beside.items():
            Path(folder, name).write_bytes(content)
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


def write_region(compiled: Compiled, selection: Selection, out: Path, timeout: float) -> bool:
    """The first place that explain finds, alone. False if there is none."""
    kinds = [kind for kind in CHECKS[:2] if kind in compiled.spec.checks]
    (selection := replace(selection, checks=[*kinds, "explain"])).check_against([compiled.spec])
    # Without timing, which explain would bring along.
    compiled = only_checks(compiled, selection.checks)
    for record in run_check(compiled, selection, timeout):
        facts: Any = record["metrics"].get("facts")
        if record["check"] == "explain" and facts:
            inputs, content = out.with_name(f"{out.stem}.inputs.pt"), b64decode(facts["inputs"])
            text = render_region(compiled.spec, record, facts, inputs.name, compiled.origin.folder)
            write_atomically(inputs, content)
            write_atomically(out, text.encode())
            complain(f"wrote {out} and {inputs}, which show {label_of(record)}")
            failed = record | Record(check="equivalence", status=Status.FAIL)
            if not confirm(text, failed, timeout, {inputs.name: content}):
                raise Fault(UNLIKE_THE_CHECK)
            return True
    return False


def write_with_tensors(
    render: Callable[[Spec, Record, str, str], str],
    compiled: Compiled,
    record: Record,
    out: Path,
    timeout: float,
) -> None:
    facts: Any = record["metrics"]["facts"]
    saved, content = out.with_name(f"{out.stem}.inputs.pt"), b64decode(facts["saved"])
    text = render(compiled.spec, record, saved.name, compiled.origin.folder)
    write_atomically(saved, content)
    write_atomically(out, text.encode())
    complain(f"wrote {out} and {saved}, which show {label_of(record)}")
    if not confirm(text, record, timeout, {saved.name: content}):
        raise Fault(UNLIKE_THE_CHECK)


def is_plain_step(spec: Spec, record: Record) -> bool:
    train = next(v.train for v in spec.variants if v.name == record["variant"])
    settings = record["settings"]
    is_mixed = settings.get("amp", "O0") != "O0" or settings.get("loss_scale", 1) != 1
    return bool(train and not (train.style or train.accumulate or is_mixed))


def write_property(
    compiled: Compiled, selection: Selection, part: str, out: Path | None, timeout: float
) -> None:
    if not out:
        raise UsageFault("give -o: the instance's inputs are saved beside that file")
    (selection := replace(selection, checks=["invariants"])).check_against([compiled.spec])
    records = [r for r in run_check(compiled, selection, timeout) if r["metrics"].get("facts")]
    if not records:
        raise NothingMatched("there is nothing to show: no property is broken")
    record = choose_result(records, compiled.spec, selection, part)
    if record["part"] == "resumed" and not is_plain_step(compiled.spec, record):
        raise NothingMatched(
            "a repro of `resumed` needs a step without `style`, `accumulate`, `amp` or a loss scale"
        )
    status = Status.FAIL if "path" in record["metrics"] else Status.ERROR
    write_with_tensors(render_property, compiled, record | Record(status=status), out, timeout)


def write_operator(
    compiled: Compiled, selection: Selection, part: str, out: Path | None, timeout: float
) -> None:
    if not out:
        raise UsageFault("give -o: the operator's arguments are saved beside that file")
    (selection := replace(selection, checks=["registration"])).check_against([compiled.spec])
    records = [r for r in run_check(compiled, selection, timeout) if r["metrics"].get("facts")]
    if not records:
        raise NothingMatched("there is nothing to show: no fault was found in a registration")
    record = choose_result(records, compiled.spec, selection, part)
    write_with_tensors(render_operator, compiled, record | Record(status=Status.FAIL), out, timeout)


def write_repro(
    path: Path, selection: Selection, check: str | None, out: Path | None, timeout: float
) -> int:
    kind, _, part = (
        check or (selection.replayed if selection.replay or selection.stress else "")
    ).partition("/")
    added = [*selection.added_checks(), *({kind} & {"stress", "explain"})]
    compiled = with_checks(compile_file(path), added)
    spec = compiled.spec
    if out and out.is_file() and REPRO_SIGNATURE.encode() not in out.read_bytes()[:400]:
        raise Fault(f"{out} was not written by `specgen repro`; move it away, or use another -o")
    chosen = {spec.variants[0].name, *(selection.variants or (v.name for v in spec.variants))}
    if any(variant.ranks for variant in spec.variants if variant.name in chosen):
        raise NothingMatched(
            "a repro has one process; for a variant with `ranks`, share the script"
        )
    compares = spec.checks.keys() & set(CHECKS[:2])
    if kind == "invariants" or (not kind and "invariants" in spec.checks and not compares):
        write_property(compiled, selection, part, out, timeout)
        return 0
    if kind == "registration" or (not kind and "registration" in spec.checks and not compares):
        write_operator(compiled, selection, part, out, timeout)
        return 0
    if kind == "explain" or (out and not kind and "explain" in spec.checks):
        if not out:
            raise UsageFault("give -o: the region's inputs are saved beside that file")
        if write_region(compiled, selection, out, timeout):
            return 0
        if kind:
            raise NothingMatched("there is nothing to show: explain found no region that differs")
    compared = [name for name in CHECKS[:2] if name in spec.checks]
    kinds = [kind] if kind else compared or [name for name in CHECKS if name in spec.checks]
    if not kinds or kinds[0] not in CHECKS:
        raise UsageFault(
            "a repro shows a result of equivalence or timing, or one of stress, invariants, registration or explain"
        )
    selection = replace(selection, checks=kinds)
    selection.check_against([spec])
    record = choose_result(run_check(compiled, selection, timeout), spec, selection, part)
    if re.match(UNSHOWN_PATHS, subject := str(record["metrics"].get("path"))):
        raise NothingMatched(f"a repro cannot show {subject}; the check's own reason tells of it")
    for train in filter(
        None,
        (v.train for v in spec.variants if v.name in (record["variant"], spec.variants[0].name)),
    ):
        if train.accumulate or (train.schedulers and len(train.optimizers) > 1):
            raise NothingMatched(
                "a repro cannot show `accumulate`, or a scheduler of several optimizers"
            )
    text = render_repro(spec, record, compiled.origin.folder)
    if out:
        write_atomically(out, text.encode())
    else:
        sys.stdout.buffer.write(text.encode())
    complain(
        f"{f'wrote {out}, which' if out else 'this'} shows {record['status']}: {label_of(record)}"
    )
    if not confirm(text, as_compared(record), timeout, {}):
        raise Fault(UNLIKE_THE_CHECK)
    return 0

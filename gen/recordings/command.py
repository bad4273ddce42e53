"""`specgen record`."""

import tempfile
from pathlib import Path

from ..compiler.api import compile_file
from ..console import say
from ..errors import UsageFault
from ..running.environments import WORKING, Environment, find_interpreter
from ..running.jobs import Planner
from ..running.local import run_here
from ..running.selection import Selection
from ..running.suite import Suite
from ..runtime.core.results import Status
from ..runtime.core.scope import Scope
from ..runtime.script.ending import print_ending
from ..runtime.script.report import counted, format_bytes
from .file import Recording, input_names, starts_like_one, write_recording


def record_spec(
    spec: Path, selection: Selection, out: Path, python: str | None, timeout: float
) -> int:
    """The baseline is held against the recording as it is made, and must pass."""
    if out.exists() and (not out.is_file() or (out.stat().st_size and not starts_like_one(out))):
        raise UsageFault(f"{out} exists, and is not a recording; name another file")
    here = Environment(WORKING)
    if python:
        (here := Environment(WORKING, find_interpreter(WORKING, python))).check()
    out.parent.mkdir(parents=True, exist_ok=True)
    # Beside the file, as TMPDIR may be too small.
    with tempfile.TemporaryDirectory(prefix=".specgen-", dir=out.parent.absolute()) as folder:
        sides = [Environment(out.name, recording=Recording(Path(folder))), here]
        planner = Planner(selection, environments=sides)
        compiled = planner.completed(compile_file(spec))
        selection.check_against([compiled.spec])
        outcome = Suite(planner, run_here, None, timeout, False, False).gather(
            planner.jobs([(compiled, None)])
        )
        if outcome.conclusion.exit_code:
            say(f"\n{out} is not written")
        else:
            ran = (record for record in outcome.records if record["status"] != Status.SKIPPED)
            cases = {repr((r["case"], r["device"])): [r["case"], r["device"]] for r in ran}
            header: Scope = {"spec": compiled.spec.name, "inputs": input_names(compiled.spec)}
            header |= {"seed": selection.seed, "cases": list(cases.values())}
            write_recording(
                Path(folder), header | {"environment": outcome.environments[WORKING]}, out
            )
            say(f"\nwrote {out}: {counted(len(cases), 'case')}, {format_bytes(out.stat().st_size)}")
    print_ending(outcome.account, outcome.conclusion, None)
    return outcome.conclusion.exit_code

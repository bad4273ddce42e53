"""`specgen.run` and `specgen.build`."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..building.layout import Target, find_targets
from ..building.write import files_of, write_script
from ..compiler.analysis.model import Harness
from ..compiler.api import Compiled, compile_document
from ..compiler.errors import SpecError
from ..compiler.reading.load import load as load_spec
from ..running.jobs import Planner
from ..running.local import run_here
from ..running.selection import Selection
from ..running.sides import Sides
from ..running.suite import Suite
from ..running.supervise import TIMEOUT
from .arguments import Names, as_flag, assignments, document_of, listed
from .results import Results, load

AnyPath = str | os.PathLike[str]
SpecLike = AnyPath | Mapping[str, Any]


def compile_all(
    spec: SpecLike, name: str, out: Path | None = None, harness: Harness | None = None
) -> dict[Target, Compiled]:
    given = document_of(spec, name) if isinstance(spec, Mapping) else None
    paths = [given.source.path] if given else as_flag("paths", [spec])
    built = {
        target: compile_document(given or load_spec(target.spec), target.origin)
        for target in find_targets(paths, out, harness)
    }
    for compiled in built.values():
        if compiled.warnings:
            warnings.warn(str(SpecError(compiled.warnings)), stacklevel=3)
    return built


def build(
    spec: SpecLike,
    out: AnyPath | None = None,
    *,
    harness: Harness | None = None,
    name: str = "spec",
) -> Path:
    """Write the script of a spec, as `specgen build` does, and give its path.

    `spec` is a file, or a dict that stands for NAME.yaml in the working directory. For a folder
    of specs, the result is the folder that holds their scripts.
    """
    built = compile_all(spec, name, Path(out) if out else None, as_flag("harness", harness))
    for target, compiled in built.items():
        for path, text in files_of(target, compiled).items():
            write_script(path, text)
    is_folder = not isinstance(spec, Mapping) and os.path.isdir(spec)
    return Path(os.path.commonpath([t.script.parent if is_folder else t.script for t in built]))


def run(
    spec: SpecLike,
    *,
    set: Mapping[str, object] | None = None,
    variants: Names = (),
    checks: Names = (),
    cases: Mapping[str, object] | Iterable[int] = (),
    devices: Names = (),
    seed: int | None = None,
    repeats: int | None = None,
    budget: float | None = None,
    precision: float | None = None,
    stress: bool = False,
    explain: bool = False,
    replay: str | None = None,
    against: str | None = None,
    setup: str | None = None,
    pythons: Mapping[str, AnyPath] | None = None,
    env: Mapping[str, Mapping[str, str]] | None = None,
    min_speedup: float | None = None,
    restarts: int | None = None,
    strict: bool = False,
    timeout: float = TIMEOUT,
    out: AnyPath = "specgen-out",
    name: str = "spec",
    verbose: bool = False,
) -> Results:
    """Run a spec in a child process, as `specgen run` does, but write no script.

    `spec` is a file, a folder, or a dict that stands for NAME.yaml in the working directory.
    The other arguments are that command's flags; `verbose` prints each case as it ends.
    A check that fails is in the results. A mistake in the call or the spec raises `Error`.
    """
    selection = Selection(
        sets=assignments(set),
        variants=listed(variants),
        checks=listed(checks),
        cases=assignments(cases) if isinstance(cases, Mapping) else list(map(str, cases)),
        devices=listed(devices),
        seed=as_flag("seed", seed),
        repeats=as_flag("repeats", repeats),
        budget=as_flag("budget", budget),
        precision=as_flag("precision", precision),
        stress=stress,
        replay=replay,
        explain=explain,
    )
    sides = Sides(
        against,
        setup,
        [f"{side}={os.fspath(path)}" for side, path in (pythons or {}).items()],
        [f"{side}:{k}={v}" for side, own in (env or {}).items() for k, v in own.items()],
        as_flag("min_speedup", min_speedup),
        as_flag("restarts", restarts),
    )
    built = compile_all(spec, name)
    with (
        sides.opened([target.spec for target in built], selection) as environments,
        tempfile.TemporaryDirectory() as folder,
    ):
        planner = Planner(selection, Path(out), environments, sides.terms)
        completed = planner.all_completed([(compiled, t.script) for t, compiled in built.items()])
        selection.check_against([compiled.spec for compiled, _ in completed])
        saved, execute = Path(folder, "results.json"), partial(run_here, is_quiet=not verbose)
        suite = Suite(planner, execute, saved, as_flag("timeout", timeout), False, strict)
        suite.gather(planner.jobs(completed))
        return load(saved)

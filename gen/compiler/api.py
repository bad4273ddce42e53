"""The compiler as one pure function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from black.parsing import InvalidInput

from .analysis.analyse import analyse
from .analysis.checks import check_schemas
from .analysis.model import Spec
from .emitting.render import Origin, Script, render, way_between
from .errors import Problem, SpecError
from .reading.document import Document
from .reading.load import load


@dataclass(frozen=True)
class Compiled:
    spec: Spec
    script: Script
    origin: Origin
    document: Document

    @property
    def warnings(self) -> list[Problem]:
        return self.document.warnings

    @property
    def text(self) -> str:
        return self.script.text


def compile_file(path: Path, origin: Origin | None = None) -> Compiled:
    """Raises SpecError with all that is wrong in the spec."""
    return compile_document(load(path), origin)


def compile_document(document: Document, origin: Origin | None = None) -> Compiled:
    path = document.source.path
    origin = origin or Origin(path.name, folder=way_between(Path.cwd(), path.parent))
    try:
        spec = analyse(document)
        return Compiled(spec, render(spec, origin), origin, document)
    except (InvalidInput, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        problem = Problem(document.source, 0, 0, f"cannot format the spec's Python: {cause}")
        raise SpecError([problem]) from None


def with_checks(compiled: Compiled, kinds: Sequence[str]) -> Compiled:
    """As if its spec had these too."""
    if not kinds:
        return compiled
    return only_checks(compiled, [*compiled.spec.checks, *kinds])


def only_checks(compiled: Compiled, kinds: Sequence[str]) -> Compiled:
    checks = {k: compiled.spec.checks.get(k, {}) for k in check_schemas() if k in kinds}
    spec = replace(compiled.spec, checks=checks)
    return replace(compiled, spec=spec, script=render(spec, compiled.origin))


def compile_spec(path: Path, origin: Origin | None = None) -> str:
    """The script for a spec."""
    return compile_file(path, origin).text

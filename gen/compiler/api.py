"""The compiler as one pure function."""

from pathlib import Path

from black.parsing import InvalidInput

from .analyse import analyse
from .errors import Problem, SpecError
from .load import load
from .render import Origin, render


def compile_spec(path: Path, origin: Origin | None = None) -> str:
    """The script for a spec. Raises SpecError with all that is wrong in it."""
    document = load(path)
    try:
        return render(analyse(document), origin or Origin(path.name))
    except (InvalidInput, RecursionError) as error:
        cause = (
            "it is nested too deeply" if isinstance(error, RecursionError) else error
        )
        problem = Problem(
            document.source, 0, 0, f"cannot format the spec's Python: {cause}"
        )
        raise SpecError([problem]) from None

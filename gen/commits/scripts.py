"""Today's spec with a commit's code."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..compiler.analysis.model import Code
from ..compiler.api import Compiled, compile_document, only_checks
from ..compiler.emitting.render import render
from ..compiler.errors import SpecError
from ..compiler.reading.load import load, parse
from ..runtime.across.checkout import Checkout
from ..runtime.live.scenario_text import ScenarioText


@dataclass(frozen=True)
class CommitScript:
    path: Path  # Where it seems to be.
    scenario: ScenarioText
    has_own_includes: bool


def script_at(checkout: Checkout, today: Compiled) -> CommitScript:
    source, included = today.document.source, list[Path]()

    def locate(path: Path) -> Path:
        included.append(Path(checkout.moved_if_there(str(path))))
        return included[-1]

    origin = replace(today.origin, folder=checkout.moved(str(source.path.parent.resolve())))
    try:
        compiled = compile_document(replace(parse(source), locate=locate), origin)
        script = only_checks(compiled, list(today.spec.checks)).script
    except SpecError as error:
        # It is then told like any other code that does not load.
        text = f"raise ImportError({error.problems[0].message!r})"
        code = Code(text, frozenset(), frozenset(), (), frozenset())
        script = render(replace(today.spec, code=(code,)), origin)
    is_own = any(path.resolve().is_relative_to(checkout.scratch) for path in included)
    return CommitScript(Path(checkout.scratch, f"{today.spec.name}.py"), script.scenario, is_own)


def is_changed_since(checkout: Checkout, today: Compiled) -> bool:
    """Then the commit's code may lack what the spec calls, through no one's fault."""
    source = today.document.source
    then = Path(checkout.moved(str(source.path)))
    try:
        return checkout.is_todays(str(then)) or load(then).root.data() != parse(source).root.data()
    except SpecError:
        return True

"""`specgen.check`."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..compiler.analysis.checks import check_schemas
from ..compiler.api import compile_document
from ..errors import UsageFault
from ..runtime.core.errors import Refusal
from .arguments import Names, as_flag, document_of, listed
from .results import Results, load


def check(
    variants: Mapping[str, Callable[..., Any]],
    inputs: Sequence[Any] | Mapping[str, Any] | Callable[..., Any] = (),
    checks: Names | Mapping[str, Mapping[str, Any] | None] = ("equivalence", "timing"),
    *,
    seed: int = 0,
    strict: bool = False,
) -> Results:
    """Hold live functions or modules against the first of them, in this process.

    `inputs` are the arguments of each: a tuple, a dict of keywords, or a function that draws
    either. `checks` names some checks, or maps them to their options as a spec
    does. The variants, the inputs and the random state are left as they were.
    """
    from ..runtime.live.arguments import Arguments
    from ..runtime.live.checking import check_live, random_state_kept

    if not (isinstance(variants, Mapping) and variants):
        raise UsageFault(
            'variants maps names to functions or modules, as in {"plain": f, "mine": g}'
        )
    for name, work in variants.items():
        if not callable(work) or isinstance(work, type):
            raise UsageFault(f"variant {name} must be a function or a module, not {work!r:.60}")
    wanted = dict(checks) if isinstance(checks, Mapping) else dict.fromkeys(listed(checks))
    works = {str(name): work for name, work in variants.items()}
    with random_state_kept(), tempfile.TemporaryDirectory() as folder:
        try:
            arguments = Arguments.of(inputs, next(iter(works.values())))
        except Refusal as error:
            raise UsageFault(str(error)) from None
        # The compiler reads the options, so that they mean and complain as in a spec.
        outline = {
            "checks": wanted,
            "variants": dict.fromkeys(works),
            "seed": as_flag("seed", seed),
            "params": arguments.sizes,
            "inputs": dict.fromkeys(arguments.names, "None"),
            "model": "None",  # Which an option may name, and each variant has of its own.
            "call": "None",
        }
        outline = {key: value for key, value in outline.items() if value != {} or key == "checks"}
        scenario = compile_document(document_of(outline, "check")).script.scenario
        offered = [kind for kind, schema in check_schemas().items() if "x-needs-spec" not in schema]
        if others := wanted.keys() - offered:
            raise UsageFault(f"{min(others)} needs a spec; specgen.check has {', '.join(offered)}")
        check_live(scenario, works, arguments, strict, saved := Path(folder, "results.json"))
        return load(saved)

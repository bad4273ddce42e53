"""The flags that try one counterexample again."""

import json
import shlex

from ..core.case import Case
from ..core.results import Result


def replay_flags(case: Case, result: Result, text: str) -> str:
    flags = case.session.flags
    swept = {name for grid in case.scenario.sweep for name in grid} | flags.overrides.keys()
    variant = case.scenario.variants[result.variant].side.stand_in or result.variant
    words = ["--variant", variant, "--check", result.check]
    for name, value in case.values.items():
        words += ["--set", f"{name}={json.dumps(value)}"] if name in swept else []
    words += ["--seed", str(flags.seed)] if flags.seed is not None else []
    words += ["--device", case.device] if flags.device or len(case.scenario.devices) > 1 else []
    return shlex.join([*words, "--replay", text.strip()])

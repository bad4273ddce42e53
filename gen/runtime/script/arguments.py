"""The command line."""

import argparse
import math
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from ..core.errors import Refusal
from ..core.scenario import Scenario
from ..core.scope import Scope
from ..core.session import Flags
from ..core.settings import SETTING_NAMES, check_setting
from ..core.sweep import read_value


class Override(argparse.Action):
    """Param flags and --set share one table, so that the later one wins."""

    def __call__(self, parser: Any, options: Any, texts: Any, flag: Any = None) -> None:
        given: dict[str, list[object]] = {}
        for text in texts:
            name, equals, value = text.partition("=")
            if self.const:
                name, value = self.const, text
            elif not equals:
                parser.error(f"--set takes NAME=VALUE, not {text!r}")
            given.setdefault(name, []).append(read_value(value))
        options.overrides = options.overrides | given


def bounded(kind: Callable[[str], float], low: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above {low}, not {text}")
        return kind(text)

    return number


def expand_files(words: Sequence[str]) -> list[str]:
    """An @FILE is split as a shell would, with # comments and literal backslashes."""
    expanded = []
    for word in words:
        if not word.startswith("@"):
            expanded.append(word)
            continue
        with open(word[1:], encoding="utf-8-sig") as file:
            lexer = shlex.shlex(file.read(), posix=True)
        lexer.whitespace_split, lexer.escape = True, ""
        expanded += lexer
    return expanded


def make_parser(scenario: Scenario) -> argparse.ArgumentParser:
    text = scenario.description
    parser = argparse.ArgumentParser(
        description=text.replace("%", "%%") if "%(prog)" in text else text,
        epilog="A value is read as JSON, else as text. @FILE reads more arguments.\n"
        "Exit code: 0 nothing failed, 1 a failure, 2 bad usage, 3 nothing proven.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(overrides={})
    add = parser.add_argument
    override: Scope = {"nargs": "+", "action": Override, "dest": "overrides"}
    several: Scope = {"nargs": "+", "action": "extend", "default": []}
    add("--set", metavar="NAME=VALUE", help="set any param or setting", **override)
    add("--device", nargs="+", default=[], help="run on these devices instead")
    add("--variant", help="beside the baseline, run only these variants", **several)
    checks = " ".join(check.name for check in scenario.checks)
    add("--check", help=f"run only these of: {checks}", **several)
    add("--case", help="run only these cases: a number, or NAME=VALUE", **several)
    add("--list", dest="listing", action="store_true", help="list the cases, and stop")
    add("--seed", type=bounded(int, -1), help="draw from this seed instead")
    add("--repeats", type=bounded(int, 0), help="time this many calls of each variant")
    add("--budget", type=bounded(float, 0), help="seconds of timing for each variant")
    if any(hasattr(check, "precision") for check in scenario.checks):
        short = [] if "precision" in param_defaults(scenario) else ["--precision"]
        told = "time until each interval is this narrow, as in 0.01"
        add(*short, "--timing-precision", dest="precision", type=bounded(float, 0), help=told)
    if any(check.replays for check in scenario.checks):
        add("--replay", metavar="TEXT", help="in place of a search, try this counterexample")
    add("--alone", help=argparse.SUPPRESS)
    add("--json", metavar="FILE", help="save the results")
    add("--out", metavar="DIR", default=Flags.out, help="folder for traces and logs")
    add("--strict", action="store_true", help="fail on skipped and inconclusive too")
    group = parser.add_argument_group("params (several values sweep)")
    for name, default in param_defaults(scenario).items():
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        shown = f"default: {default}".replace("%", "%%")
        try:
            group.add_argument(*flags, const=name, metavar="V", help=shown, **override)
        except argparse.ArgumentError:
            parser.epilog = f"Set {name} with --set {name}=V.\n{parser.epilog}"
    return parser


def read_flags(scenario: Scenario, words: Sequence[str]) -> Flags:
    parser = make_parser(scenario)
    try:
        words = expand_files(words)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read an @FILE: {error}")
    return Flags(**vars(parser.parse_args(words)))


def param_defaults(scenario: Scenario) -> Scope:
    params = dict(scenario.params)
    for grid in scenario.sweep:
        for name, values in grid.items():
            if name in params or name not in SETTING_NAMES:
                shown = values if len(values) <= 8 else [*values[:8], "..."]
                params[name] = " ".join(map(str, shown))
    return params


def check_overrides(scenario: Scenario, overrides: Scope) -> None:
    params = param_defaults(scenario)
    barred = ("context",) if scenario.trains else ("context", "amp", "loss_scale")
    known = [*params, *(name for name in SETTING_NAMES if name not in barred)]
    for name, values in overrides.items():
        if name not in known:
            raise Refusal(f"cannot set {name!r}; choose from {', '.join(known)}")
        is_flag = isinstance(scenario.params.get(name), bool)
        if is_flag and any(isinstance(value, str) for value in values):
            raise Refusal(f"{name} takes true or false, in lower case")
        for value in [] if name in params else values:
            check_setting(name, value)

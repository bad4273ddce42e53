"""The command line's arguments and groups of options."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from .compiler.analysis.model import Harness
from .running.supervise import TIMEOUT
from .runtime.checks.timing.ratios import STRETCHES


class Positive(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number", param, ctx)
        return number


def group(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda made, add: add(made), options[::-1], command)


def repeated(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=text)


spec_paths = click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)


existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)
new_file = click.Path(dir_okay=False, path_type=Path)
timeout_option = click.option(
    "--timeout",
    type=Positive(),
    default=TIMEOUT,
    show_default=True,
    help="Seconds without progress after which a variant counts as hung.",
)
harness_option = click.option(
    "--harness",
    type=click.Choice(get_args(Harness)),
    help="Put it in each script, or in one _harness.py that they share.",
)
case_options = group(
    repeated("--set", "sets", "NAME=VALUE", "Set a param or setting."),
    repeated("--case", "cases", "N|NAME=VALUE", "Only this case."),
    repeated("--device", "devices", "DEVICE", "This device, in place of the spec's."),
    click.option("--seed", type=click.IntRange(0), help="Draw from this seed."),
)
stress_option = click.option(
    "--stress", is_flag=True, help="Also search for an input that breaks a variant."
)
selection_options = group(
    case_options,
    repeated("--variant", "variants", "NAME", "Only this variant, beside the baseline."),
    click.option("--repeats", type=click.IntRange(1), help="Time this many calls."),
    click.option(
        "--budget",
        type=Positive(),
        help="Seconds of timing for each variant.",
    ),
    click.option(
        "--precision", type=Positive(), help="Time until each interval is this narrow, as in 0.01."
    ),
    stress_option,
    click.option("--replay", metavar="TEXT", help="In place of a search, try this counterexample."),
)
setup_option = click.option(
    "--setup", metavar="COMMAND", help="Build each commit with this, in a temporary copy of it."
)
restarts_option = click.option(
    "--restarts",
    type=click.IntRange(STRETCHES, 100),
    help="The most processes of each compared side to time.  [default: 20, or 40 for a gate]",
)
environment_options = group(
    click.option(
        "--against",
        metavar="REV|FILE",
        help="Compare the working tree with this commit or recording.",
    ),
    setup_option,
    click.option(
        "--min-speedup",
        type=Positive(),
        help="Fail if slower than this against the first side, as in 0.95.",
    ),
    repeated(
        "--python", "pythons", "NAME=PATH", "Compare this interpreter with the first one named."
    ),
    repeated(
        "--env",
        "variables",
        "NAME:VAR=VALUE",
        "Set a variable in one of the compared environments.",
    ),
    restarts_option,
)
executor_options = group(
    click.option(
        "--executor",
        type=click.Choice(["local", "slurm"]),
        default="local",
        show_default=True,
        help="Where the cases run.",
    ),
    repeated(
        "--slurm", "sbatch_options", "OPTION[=VALUE]", "An sbatch option, such as partition=gpu."
    ),
    click.option(
        "--jobs",
        type=click.IntRange(1),
        help="The most Slurm jobs to spread the cases over.  [default: 100]",
    ),
)


def share(context: click.Context, parameter: click.Parameter, text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 <= value < (1e6 if text.endswith("%") else 1.000001):
        raise click.BadParameter("write a percentage such as 10%, or a fraction such as 0.1")
    return value

"""The `specgen` command."""

import contextlib
import dataclasses
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from . import __version__
from .building import commands as building
from .capturing.command import capture_specs
from .commits.bisecting import Bisection
from .commits.repository import Repository
from .commits.steps import Trials
from .compiler.analysis.model import Harness
from .compiler.api import compile_file
from .compiler.errors import SpecError
from .compiler.reading.schemas import schema_text
from .console import complain, say
from .errors import Fault, UsageFault
from .files import write_atomically
from .options import (
    case_options,
    environment_options,
    executor_options,
    existing_file,
    harness_option,
    new_file,
    repeated,
    restarts_option,
    selection_options,
    setup_option,
    share,
    spec_paths,
    stress_option,
    timeout_option,
)
from .recordings.command import record_spec
from .repro import write_repro
from .results.comparing import Comparison
from .results.formats import FORMATS, check_replaceable, report_as
from .results.reading import read_results
from .running.cluster import Cluster
from .running.jobs import Planner
from .running.local import Executor, run_here
from .running.selection import Selection
from .running.sides import Sides
from .running.slurm import check_slurm, read_options
from .running.suite import Suite
from .runtime.across.terms import Terms
from .starter import write_starter


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:  # click would exit 1.
            complain("\ninterrupted")
            sys.exit(130)
        except (Fault, OSError) as error:
            complain(error if isinstance(error, SpecError) else f"error: {error}")
            sys.exit(getattr(error, "exit_code", 1))


@contextlib.contextmanager
def interruptible(hint: str = "") -> Iterator[None]:
    """However it is told to stop, it first ends its children and removes its files."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        complain(f"\ninterrupted{hint}")
        sys.exit(130)


def sides_among(options: dict[str, Any]) -> Sides:
    """It takes theirs out."""
    return Sides(**{field.name: options.pop(field.name) for field in dataclasses.fields(Sides)})


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="specgen", message="%(prog)s %(version)s")
def cli() -> None:
    """Compile YAML specs into standalone PyTorch benchmark scripts."""


@cli.command()
@spec_paths
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Put the scripts in this folder.",
)
@click.option(
    "--check", is_flag=True, help="Write nothing; exit 1 if a script is stale, missing or orphaned."
)
@harness_option
def build(paths: tuple[Path, ...], out: Path | None, check: bool, harness: Harness | None) -> None:
    """Write the script of each spec, or of each spec in a folder."""
    sys.exit(0 if (building.check if check else building.build)(paths, out, harness) else 1)


@cli.command()
@spec_paths
def validate(paths: tuple[Path, ...]) -> None:
    """Report every mistake in the specs, and write nothing."""
    sys.exit(0 if building.validate(paths) else 1)


@cli.command()
@click.argument("kind", type=click.Choice(["spec", "results"]), default="spec")
def schema(kind: str) -> None:
    """Print the JSON Schema of a spec, or of a result file."""
    click.echo(schema_text(kind), nl=False)


@cli.command()
@click.argument("name")
@click.option(
    "--model",
    metavar="NAME|PATH",
    help="Check this Hugging Face causal language model, or one of this config.",
)
def new(name: str, model: str | None) -> None:
    """Write a commented starter spec, specs/NAME.yaml."""
    path = write_starter(name, model)
    say(f"wrote {path}; try: specgen run {shlex.quote(str(path))}")


@cli.command()
@spec_paths
@selection_options
@repeated("--check", "checks", "KIND", "Only this check.")
@click.option("--json", "json_file", type=new_file, help="Save all results in this file.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="specgen-out",
    help="The folder for traces and logs.",
)
@timeout_option
@click.option("--resume", is_flag=True, help="Keep the finished cases in the --json file.")
@click.option("--strict", is_flag=True, help="Fail on skipped and inconclusive too.")
@harness_option
@environment_options
@executor_options
def run(
    paths: tuple[Path, ...],
    json_file: Path | None,
    out: Path,
    timeout: float,
    resume: bool,
    strict: bool,
    harness: Harness | None,
    executor: str,
    sbatch_options: tuple[str, ...],
    jobs: int | None,
    **chosen: Any,
) -> None:
    """Build and run specs. A crash or hang is one variant's error.

    The filters, --set, --python, --env and --slurm may be repeated.
    """
    sides, selection = sides_among(chosen), Selection(**chosen)
    if executor != "slurm" and (sbatch_options or jobs):
        raise click.UsageError("--slurm and --jobs need --executor slurm")
    if executor == "slurm" and sides.against:
        raise click.UsageError("--against runs on this machine alone")
    if resume and not json_file:
        raise click.UsageError("--resume needs --json")
    execute: Executor = run_here
    if executor == "slurm":
        execute = Cluster(read_options(sbatch_options), jobs or 100, out)
        check_slurm()
    hint = "; add --resume to go on from here" if json_file else ""
    with interruptible(hint), sides.opened(paths, selection) as environments:
        planner = Planner(selection, out, environments, sides.terms, harness)
        sys.exit(Suite(planner, execute, json_file, timeout, resume, strict).run(paths))


@cli.command()
@click.argument("spec", type=existing_file)
@click.option("--good", metavar="REV", required=True, help="A commit at which all was well.")
@click.option("--bad", metavar="REV", default="HEAD", show_default=True, help="A later one.")
@click.option(
    "--threshold",
    default="5%",
    callback=share,
    show_default=True,
    help="How much longer than at the good commit the work may take.",
)
@setup_option
@selection_options
@repeated("--check", "checks", "KIND", "Only this check.")
@restarts_option
@timeout_option
def bisect(
    spec: Path,
    good: str,
    bad: str,
    threshold: float,
    setup: str | None,
    restarts: int | None,
    timeout: float,
    **chosen: Any,
) -> None:
    """Find the first commit that broke a result, or slowed it."""
    planner = Planner(Selection(**chosen), terms=Terms(restarts))
    compiled = planner.completed(compile_file(spec))
    planner.selection.check_against([compiled.spec])
    with interruptible():
        trials = Trials(Repository.around([spec], setup), planner, compiled, timeout)
        sys.exit(Bisection(trials, threshold).run(good, bad))


@cli.command()
@spec_paths
@selection_options
@click.option("--json", "json_file", type=new_file, help="Save all results in this file.")
@timeout_option
@environment_options
def explain(paths: tuple[Path, ...], json_file: Path | None, timeout: float, **chosen: Any) -> None:
    """Run specs, and tell where each variant goes wrong, and where it is slower or faster."""
    sides, selection = sides_among(chosen), Selection(**chosen, explain=True)
    with interruptible(), sides.opened(paths, selection) as environments:
        planner = Planner(selection, environments=environments, terms=sides.terms)
        sys.exit(
            Suite(planner, run_here, json_file, timeout, resume=False, strict=False).run(paths)
        )


@cli.command()
@click.argument("spec", type=existing_file)
@click.option("-o", "--out", type=new_file, required=True, help="The recording to write.")
@case_options
@repeated("--check", "checks", "KIND", "Only what this check needs, and equivalence.")
@stress_option
@click.option("--python", metavar="PATH", help="Record with this interpreter. It needs no specgen.")
@timeout_option
def record(spec: Path, out: Path, python: str | None, timeout: float, **chosen: Any) -> None:
    """Save what the baseline is given and gives, for a later `run --against FILE`."""
    with interruptible():
        sys.exit(record_spec(spec, Selection(**chosen), out, python, timeout))


@cli.command()
@click.argument("spec", type=existing_file)
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="Put the specs in this folder.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    help="This many.  [default: those that take nearly all the time]",
)
@click.option(
    "--by",
    type=click.Choice(["operator", "module"]),
    default="operator",
    show_default=True,
    help="Write a spec for each operator, or for each class of module.",
)
@case_options
@timeout_option
def capture(spec: Path, out: Path, top: int | None, by: str, timeout: float, **chosen: Any) -> None:
    """Write a spec for each operator in which the baseline spends its time."""
    with interruptible():
        capture_specs(spec, Selection(**chosen), by, top, out, timeout)


@cli.command()
@click.argument("old", type=existing_file)
@click.argument("new", type=existing_file)
@click.option(
    "--threshold",
    default="5%",
    callback=share,
    show_default=True,
    help="The slowdown, or growth in memory, that is a regression.",
)
@click.option(
    "--drift",
    default="40%",
    callback=share,
    show_default=True,
    help="How far separate runs' times differ on this machine with nothing changed.",
)
@click.option("--strict", is_flag=True, help="Fail on missing, unproven and unclear results too.")
def compare(old: Path, new: Path, threshold: float, drift: float, strict: bool) -> None:
    """Tell what changed between two result files; exit 1 on a regression."""
    lines, code = Comparison(read_results(old), read_results(new), threshold, drift).report(strict)
    say("\n".join(lines))
    sys.exit(code)


@cli.command()
@click.argument("results", nargs=-1, required=True, type=existing_file)
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(FORMATS.values())),
    help="Default: by the suffix of -o; without -o, markdown.",
)
@click.option("-o", "--out", type=new_file, help="Default: standard output.")
def report(results: tuple[Path, ...], kind: str | None, out: Path | None) -> None:
    """Turn result files into a page, a table or a CI format."""
    if out:
        check_replaceable(out, results)
    if out and not kind and out.suffix.lower() not in FORMATS:
        raise UsageFault(f"give --format, or end {out} in one of {', '.join(FORMATS)}")
    kind = kind or FORMATS.get(out.suffix.lower() if out else "", "markdown")
    runs = [read_results(path) for path in results]
    for unfinished in (run.path for run in runs if not run.is_finished):
        complain(f"warning: {unfinished} is unfinished")
    content = report_as(kind, runs)
    if out:
        write_atomically(out, content)
        say(f"wrote {out}", stderr=True)
    else:
        click.echo(content, nl=False)


@cli.command()
@click.argument("spec", type=existing_file)
@selection_options
@click.option(
    "--check",
    metavar="KIND[/PART]",
    help="equivalence, stress, invariants, registration, explain or timing.",
)
@click.option("-o", "--out", type=new_file, help="Default: standard output.")
@timeout_option
def repro(spec: Path, check: str | None, out: Path | None, timeout: float, **chosen: Any) -> None:
    """Write a short plain torch script that shows one result: the first that fails."""
    with interruptible():
        sys.exit(write_repro(spec, Selection(**chosen), check, out, timeout))

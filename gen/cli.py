"""The `specgen` command."""

import sys
from pathlib import Path
from typing import Any

import click

from . import __version__, building
from .compiler.layout import BuildError
from .compiler.validate import schema_text
from .console import complain

spec_paths = click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BuildError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            complain(f"error: {error}")
            sys.exit(1)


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
    "--check",
    is_flag=True,
    help="Write nothing; exit 1 if a script is stale, missing or orphaned.",
)
def build(paths: tuple[Path, ...], out: Path | None, check: bool) -> None:
    """Write the script of each spec, or of each spec in a folder."""
    sys.exit(0 if (building.check if check else building.build)(paths, out) else 1)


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

"""What a project's pyproject.toml says under [tool.specgen]."""

from pathlib import Path
from typing import get_args

import tomli

from ..compiler.analysis.model import Harness
from ..compiler.errors import did_you_mean
from ..errors import Fault


def usual_harness(folder: Path) -> Harness:
    """From the nearest file, at or above a spec's folder, that has such a table."""
    for path in (home / "pyproject.toml" for home in (folder, *folder.parents)):
        if not path.is_file():
            continue
        try:
            table = tomli.loads(path.read_text("utf-8-sig")).get("tool", {}).get("specgen")
        except ValueError as error:
            raise Fault(f"cannot read {path}: {error}") from None
        if table is None:
            continue
        if not isinstance(table, dict) or table.keys() - {"harness"}:
            raise Fault(f"{path}: [tool.specgen] takes one key, `harness`")
        harness: Harness = table.get("harness", "inline")
        if harness not in get_args(Harness):
            help = did_you_mean(harness, get_args(Harness))
            raise Fault(f"{path}: `harness` cannot be `{harness}`; {help}")
        return harness
    return "inline"

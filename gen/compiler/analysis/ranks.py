"""Reading a variant's `ranks`, `split` and `output_ranks`."""

import math
from typing import Any

from ..errors import did_you_mean
from ..reading.document import KeyPath
from .checks import check_param
from .expressions import Reader
from .model import Options

MOST_RANKS = 64
RANK_NAMES = ("rank", "ranks", "mesh")


def read_ranks(reader: Reader, path: KeyPath, given: dict[str, Any]) -> Options:
    """As the harness's `Ranks` takes them, or empty."""
    report, mesh, split = reader.document.report, given.get("ranks"), given.get("split") or {}
    if not mesh:
        for key in ("split", "output_ranks"):
            if key in given and not reader.is_partial:
                report((*path, key), f"`{key}` needs `ranks`", "add `ranks: 2`", at_key=True)
        return {}
    is_count = isinstance(mesh, int)
    mesh = (
        {next(iter(split), "ranks") if isinstance(split, dict) else "ranks": mesh}
        if is_count
        else mesh
    )
    if (count := math.prod(size or 1 for size in mesh.values())) > MOST_RANKS:
        report((*path, "ranks"), f"these are {count:,} ranks, and the most is {MOST_RANKS}")
    if isinstance(split, str):
        check_param(reader, (*path, "split"), split)
        if len(mesh) > 1:
            help = f"write `split: {{{next(iter(mesh))}: {split}}}`"
            report((*path, "split"), "a mesh needs to know which of its dimensions splits", help)
        split = {next(iter(mesh)): split}
    else:
        for name, axis in split.items():
            check_param(reader, (*path, "split", name), axis)
            if name not in mesh:
                told, help = f"the mesh has no `{name}`", did_you_mean(name, list(mesh))
                report((*path, "split", name), told, help, at_key=True)
    if len(set(split.values())) < len(split):
        report((*path, "split"), "an axis can be split only once", "join those dimensions into one")
    outputs = given.get("output_ranks", [])
    outputs = outputs if isinstance(outputs, list) else [outputs]
    if any(rank and rank >= count for rank in outputs):
        report((*path, "output_ranks"), f"the ranks go from 0 to {count - 1}")
    return {"mesh": mesh} | {k: v for k, v in (("split", split), ("output_ranks", outputs)) if v}

"""Naming the traces and logs that checks write."""

import os
import re
import zlib

from ..core.lineup import Lineup
from ..core.report import format_pairs
from ..core.results import Result


def output_file(lineup: Lineup, result: Result, ending: str) -> str:
    """A path in --out, which is then listed in the result."""
    settings = lineup.prepared(result.variant).settings
    precision = [settings.get(name) for name in ("dtype", "amp", "autocast")]
    words = [lineup.scenario["name"], result.variant, lineup.device_of(result.variant)]
    words += [word for word in precision if word not in (None, False, "off")] or [
        "float32"
    ]
    words += [f"case{lineup.number}", *dict.fromkeys([result.check, result.part])]
    name = "-".join(
        re.sub(r"[^\w.]", "_", word).encode()[:48].decode(errors="ignore")
        for word in words
    )
    # Names that were cut or cleaned, and the cases of other runs, stay apart.
    mark = zlib.crc32(ascii((words, lineup.device, format_pairs(lineup.case))).encode())
    os.makedirs(lineup.session.flags.out, exist_ok=True)
    result.files.append(
        os.path.join(lineup.session.flags.out, f"{name}-{mark:08x}{ending}")
    )
    return result.files[-1]

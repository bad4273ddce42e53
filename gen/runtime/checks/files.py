"""Naming the traces and logs that checks write."""

import os
import re
import zlib

from ..core.lineup import Lineup
from ..core.results import Result
from ..script.report import format_pairs


def output_file(lineup: Lineup, result: Result, ending: str) -> str:
    """A path in --out, which is then listed in the result."""
    case, settings = lineup.case, lineup.prepared(result.variant).settings
    precision = [settings.dtype, settings.amp, settings.autocast]
    words = [lineup.scenario.name, result.variant, case.device_of(result.variant)]
    words += [str(word) for word in precision if word and word != "off"] or ["float32"]
    words += [f"case{case.number}", *dict.fromkeys([result.check, result.part])]
    cut = (re.sub(r"[^\w.]", "_", word).encode()[:48] for word in words)
    name = "-".join(word.decode(errors="ignore") for word in cut)
    # Names that were cut or cleaned, and the cases of other runs, stay apart.
    mark = zlib.crc32(ascii((words, case.device, format_pairs(case.values))).encode())
    os.makedirs(out := lineup.session.flags.out, exist_ok=True)
    result.files.append(os.path.join(out, f"{name}-{mark:08x}{ending}"))
    return result.files[-1]

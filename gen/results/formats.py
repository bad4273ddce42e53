"""The kinds of report."""

from collections.abc import Sequence
from pathlib import Path

from ..building.layout import SUFFIXES
from ..errors import UsageFault
from ..runtime.script.result_file import looks_like_results
from . import exports
from .page import to_html
from .reading import Results

WRITERS = {
    "html": to_html,
    "markdown": exports.to_markdown,
    "csv": exports.to_csv,
    "junit": exports.to_junit,
    "github-action-benchmark": exports.to_github_action,
}
FORMATS = dict(zip((".html", ".md", ".csv", ".xml", ".json"), WRITERS, strict=True))


def check_replaceable(out: Path, sources: Sequence[Path] = ()) -> None:
    if out.is_file():
        is_source = any(map(out.samefile, sources))
        if is_source or out.suffix.lower() in SUFFIXES or looks_like_results(str(out)):
            raise UsageFault(f"{out} is a spec or a result file, so -o will not replace it")


def report_as(kind: str, runs: Sequence[Results]) -> bytes:
    return WRITERS[kind]([run.with_its_end() for run in runs])

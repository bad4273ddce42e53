"""Building many specs: one that fails leaves the others to go on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..compiler.analysis.model import Harness
from ..compiler.api import Compiled, compile_file
from ..compiler.errors import SpecError
from ..console import complain, say, show_diff
from ..errors import Fault
from .diff import Differences
from .layout import Target, find_orphans, find_targets, shown
from .write import current_text, files_of, write_script


def for_each(targets: Sequence[Target], handle: Callable[[Target, Compiled], bool]) -> bool:
    """Whether every spec compiled and `handle` accepted its script."""
    succeeded = True
    for target in targets:
        try:
            compiled = compile_file(target.spec, target.origin)
            if compiled.warnings:
                complain(f"{SpecError(compiled.warnings)}\n")
            succeeded &= handle(target, compiled)
        except (Fault, OSError) as error:
            complain(f"{error}\n" if isinstance(error, SpecError) else f"error: {error}")
            succeeded = False
    return succeeded


def build(paths: Sequence[Path], out: Path | None, harness: Harness | None) -> bool:
    def write(target: Target, compiled: Compiled) -> bool:
        for path, text in files_of(target, compiled).items():
            if write_script(path, text):
                say(f"wrote {shown(path)}")
            elif path == target.script:
                say(f"unchanged {shown(path)}")
        return True

    targets = find_targets(paths, out, harness)
    succeeded = for_each(targets, write)
    for orphan in find_orphans(paths, out, targets):
        complain(f"warning: {shown(orphan)} has no spec any more; delete it")
    return succeeded


def check(paths: Sequence[Path], out: Path | None, harness: Harness | None) -> bool:
    differences, findings, needed = Differences(), dict[Path, str](), set[Path]()

    def compare(target: Target, compiled: Compiled) -> bool:
        for path, text in files_of(target, compiled).items():
            needed.add(path)
            if path not in findings and (old := current_text(path)) != text:
                findings[path] = f"{'missing' if old is None else 'stale'}: {shown(path)}"
                differences.add(shown(path), old or text, text)
        return True

    targets = find_targets(paths, out, harness)
    succeeded = for_each(targets, compare)
    orphans = [
        f"orphaned: {shown(path)}"
        for path in find_orphans(paths, out, targets)
        if path not in needed
    ]
    show_diff(differences.lines())
    if findings or orphans:
        advice = ["Build again without --check."] if findings else []
        if orphans:
            advice.append("Delete the orphans.")
        say("\n".join([*findings.values(), *orphans, " ".join(advice)]))
    elif succeeded:
        say(f"{len(targets)} script(s) up to date")
    return succeeded and not (findings or orphans)


def validate(paths: Sequence[Path]) -> bool:
    def accept(target: Target, compiled: Compiled) -> bool:
        say(f"valid {target.spec}")
        return True

    return for_each([target for path in paths for target in find_targets([path])], accept)

"""Building many specs: one that fails leaves the others to go on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .compiler.api import Compiled, compile_file
from .compiler.diff import Differences
from .compiler.errors import SpecError
from .compiler.layout import Target, find_orphans, find_targets, shown
from .compiler.write import current_text, write_script
from .console import complain, say, show_diff
from .errors import Fault


def for_each(
    targets: Sequence[Target], handle: Callable[[Target, Compiled], bool]
) -> bool:
    """Whether every spec compiled and `handle` accepted its script."""
    succeeded = True
    for target in targets:
        try:
            succeeded &= handle(target, compile_file(target.spec, target.origin))
        except (SpecError, Fault, OSError) as error:
            complain(
                f"{error}\n" if isinstance(error, SpecError) else f"error: {error}"
            )
            succeeded = False
    return succeeded


def build(paths: Sequence[Path], out: Path | None) -> bool:
    def write(target: Target, compiled: Compiled) -> bool:
        say(
            f"{'wrote' if write_script(target.script, compiled.text) else 'unchanged'} {shown(target.script)}"
        )
        return True

    targets = find_targets(paths, out)
    succeeded = for_each(targets, write)
    for orphan in find_orphans(paths, out, targets):
        complain(f"warning: {shown(orphan)} has no spec any more; delete it")
    return succeeded


def check(paths: Sequence[Path], out: Path | None) -> bool:
    differences, findings = Differences(), []

    def compare(target: Target, compiled: Compiled) -> bool:
        old, text = current_text(target.script), compiled.text
        if old != text:
            findings.append(
                f"{'missing' if old is None else 'stale'}: {shown(target.script)}"
            )
            differences.add(shown(target.script), old or text, text)
        return old == text

    targets = find_targets(paths, out)
    succeeded = for_each(targets, compare)
    orphans = [f"orphaned: {shown(path)}" for path in find_orphans(paths, out, targets)]
    show_diff(differences.lines())
    if findings or orphans:
        advice = ["Build again without --check."] * bool(findings) + [
            "Delete the orphans."
        ] * bool(orphans)
        say("\n".join([*findings, *orphans, " ".join(advice)]))
    elif succeeded:
        say(f"{len(targets)} script(s) up to date")
    return succeeded and not orphans


def validate(paths: Sequence[Path]) -> bool:
    def accept(target: Target, compiled: Compiled) -> bool:
        say(f"valid {target.spec}")
        return True

    return for_each(
        [target for path in paths for target in find_targets([path])], accept
    )

"""Which specs a path means, and where their scripts go."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..compiler.analysis.model import Harness
from ..compiler.emitting.formatting import SIGNATURE
from ..compiler.emitting.link import SHARED_FILE
from ..compiler.emitting.render import Origin, way_between
from ..errors import Fault
from .project import usual_harness

SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Target:
    spec: Path
    script: Path
    origin: Origin

    @property
    def shared_file(self) -> Path:
        return self.script.parents[self.origin.depth] / SHARED_FILE


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def specs_folder(folder: Path) -> Path | None:
    return next((p for p in (folder, *folder.parents) if p.name == "specs"), None)


def output_folder(folder: Path, given: Path, out: Path | None) -> Path:
    """For the specs directly in `folder`, which was found at or below `given`."""
    if not out and (specs := specs_folder(folder)):
        return specs.parent / "generated" / folder.relative_to(specs)
    return absolute(out or Path("generated")) / folder.relative_to(given)


def root_of(spec: Path) -> Path:
    """The folder from which the header's command is run."""
    specs = specs_folder(spec.parent)
    return specs.parent if specs else Path.cwd()


def target_for(spec: Path, given: Path, out: Path | None, harness: Harness | None) -> Target:
    full, given, root = absolute(spec), absolute(given), root_of(absolute(spec))
    folder, specs = output_folder(full.parent, given, out), specs_folder(full.parent)
    source = specs if specs and not out else given  # Its mirror is the output's root.

    def from_root(path: Path) -> str:
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name

    def option_for(inputs: Path, output: Path) -> str | None:
        is_usual = output == output_folder(inputs, inputs, None)
        return None if is_usual or not output.is_relative_to(root) else from_root(output)

    depth, where, tree = (
        len(full.parent.relative_to(source).parts),
        option_for(full.parent, folder),
        None,
    )
    if depth and (where or source != specs):
        tree = from_root(source), option_for(source, folder.parents[depth - 1])
    usual, way = usual_harness(full.parent), way_between(folder, full.parent)
    origin = Origin(from_root(full), where, harness, usual, depth, tree, way)
    return Target(spec, folder / f"{full.stem}.py", origin)


def specs_in(folder: Path) -> list[Path]:
    found = (
        path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()
    )
    return sorted(
        p for p in found if not any(part.startswith(".") for part in p.relative_to(folder).parts)
    )


def find_targets(
    paths: Iterable[Path], out: Path | None = None, harness: Harness | None = None
) -> list[Target]:
    targets: dict[Path, Target] = {}
    for path in paths:
        specs = specs_in(path) if path.is_dir() else [path]
        if not specs and not find_orphans([path], out, []):
            raise Fault(f"{path} holds no .yaml or .yml file")
        for spec in specs:
            target = target_for(spec, path if path.is_dir() else path.parent, out, harness)
            if target.script.name == SHARED_FILE:
                raise Fault(f"{spec} would become {SHARED_FILE}, the shared harness; rename it")
            other = targets.setdefault(target.script, target)
            if absolute(other.spec) != absolute(spec):
                raise Fault(f"{other.spec} and {spec} would both become {shown(target.script)}")
    return list(targets.values())


def header_of(script: Path) -> list[str]:
    """The first lines of a script that specgen wrote; none for any other file."""
    with script.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(8192).split("\n")[:4]
    return lines if SIGNATURE in lines[:2] else []


def find_orphans(paths: Iterable[Path], out: Path | None, targets: list[Target]) -> list[Path]:
    """Scripts in the given folders' mirrors that no spec makes any more."""
    orphans = set()
    for folder in (absolute(path) for path in paths if path.is_dir()):
        homes = [folder] if out else [folder, *(p for p in folder.rglob("specs") if p.is_dir())]
        for home in homes:
            for script in output_folder(home, home, out).rglob("*.py"):
                named = [line[8:] for line in header_of(script) if line.startswith("# Spec: ")]
                spec = root_of(home / "any") / "".join(named)
                # Specs from elsewhere may share the folder.
                is_guest = spec.is_file() and not spec.is_relative_to(home)
                if named and not is_guest:
                    orphans.add(script)
                if script.name == SHARED_FILE and header_of(script):
                    if not any(map(imports_shared_file, script.parent.rglob("*.py"))):
                        orphans.add(script)
    return sorted(orphans - {target.script for target in targets})


def imports_shared_file(script: Path) -> bool:
    wanted = f"\nfrom {SHARED_FILE.removesuffix('.py')} import "
    return bool(header_of(script)) and wanted in script.read_text("utf-8", "replace")

"""Making a process load a commit's code in place of the working tree's. Needs no torch."""

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from ..core.errors import LIBRARIES

# Python's audit events that change a file, and which of their arguments name it.
CHANGES = {"open": [0], "os.remove": [0], "os.truncate": [0], "os.rename": [0, 1]}


@dataclass(frozen=True)
class Checkout:
    root: str  # Of the working tree, without links.
    scratch: str  # A temporary folder of its own.
    commit: str  # Empty for a copy of the working tree.

    @property
    def folder(self) -> str:
        return os.path.join(self.scratch, os.path.basename(self.root))

    def is_todays(self, path: str) -> bool:
        """Whether it is the working tree's own, and not of a virtual environment in there."""
        real, prefix = Path(os.path.realpath(path)), Path(os.path.realpath(sys.prefix))
        is_installed = real.is_relative_to(prefix) and Path(self.root) in prefix.parents
        if is_installed or real.is_relative_to(self.scratch) or not real.is_relative_to(self.root):
            return False
        return not LIBRARIES.search(str(real))

    def moved(self, path: str) -> str:
        """The commit's counterpart of a path in the working tree; any other stays."""
        if not self.is_todays(path):
            return path
        return str(Path(self.folder, Path(os.path.realpath(path)).relative_to(self.root)))

    def moved_if_there(self, path: str) -> str:
        return moved if os.path.exists(moved := self.moved(path)) else path

    def enter(self) -> None:
        os.chdir(self.moved_if_there(os.getcwd()))
        # torch builds an extension in a folder that is named after it, whatever its source.
        os.environ["TORCH_EXTENSIONS_DIR"] = os.path.join(self.scratch, ".extensions")
        # For the processes that the spec's code starts.
        if paths := os.environ.get("PYTHONPATH"):
            moved = map(self.moved_if_there, paths.split(os.pathsep))
            os.environ["PYTHONPATH"] = os.pathsep.join(moved)
        sys.meta_path[:] = [
            finder if finder in (BuiltinImporter, FrozenImporter) else Redirect(self, finder)
            for finder in sys.meta_path
        ]


def guard_tree(checkout: Checkout | None) -> None:
    """Against writing by an absolute path. Every side gets it, so that it slows all alike."""

    # TMPDIR may lie in the tree, or the tree in it.
    is_inside = checkout and checkout.is_todays(tempfile.gettempdir())
    temporary = (tempfile.gettempdir(),) if is_inside else ()

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in CHANGES or not (checkout and checkout.commit):
            return
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            return
        for path in (args[index] for index in CHANGES[event]):
            if isinstance(path, int) or os.fsdecode(path).startswith(temporary):
                continue
            if checkout.is_todays(os.fsdecode(path)):
                raise PermissionError(f"a commit may not change the working tree's {path}")

    sys.addaudithook(hook)


@dataclass
class Redirect:
    """Around an import finder: an editable install may be a path, a link or a finder."""

    checkout: Checkout
    finder: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.finder, name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name.partition(".")[0] == "specgen":
            return self.finder.find_spec(name, path, target)
        if self.finder is PathFinder:
            searched = sys.path if path is None else path
            path = [self.checkout.moved_if_there(str(folder)) for folder in searched]
        found: ModuleSpec | None = self.finder.find_spec(name, path, target)
        if not (found and found.has_location and found.origin):
            return found
        if (moved := self.checkout.moved(found.origin)) == found.origin:
            return found
        return spec_from_file_location(name, moved) if os.path.exists(moved) else None

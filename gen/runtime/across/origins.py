"""Where each environment's code came from, and whether that makes a fair pair. Needs no torch."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import LIBRARIES
from .checkout import Checkout
from .sources import digest_of, imported_files

SAME_FILES = "both sides loaded the same files"
Files = dict[str, str]  # By the name of the module or library, without links.


def loaded_files() -> Files:
    """Of an installed package, only the first."""
    found = {
        k: path
        for k, path in imported_files().items()
        if "." not in k or not LIBRARIES.search(path)
    }
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        for path in set(re.findall(r" (/.*\.so[.\d]*)$", maps.read(), re.M)) - set(found.values()):
            found[os.path.basename(path)] = path
    return {name: os.path.realpath(path) for name, path in found.items()}


def home_of(name: str, path: str) -> str:
    """The file or folder of the top-level module that this one belongs to."""
    depth = name.count(".") - (Path(path).stem != "__init__")
    return path if depth < 0 or not Path(path).parents[depth:] else str(Path(path).parents[depth])


def original_of(name: str, loaded: Path, checkout: Checkout) -> Path | None:
    """The commit's module of which this is another copy. A stranger's has other files."""
    for top in (Path(checkout.folder), Path(checkout.folder, "src")):
        if loaded.name == f"{name}.py" and (top / loaded.name).exists():
            return top / loaded.name
        files = [(loaded.parent / file.name).exists() for file in (top / name).glob("*.py")]
        if loaded.name == "__init__.py" and 2 * sum(files) > len(files):
            return top / name
    return None


@dataclass
class Origins:
    files: Files
    checkout: Checkout | None

    def own(self) -> Files:
        """Those that are the commit's."""
        scratch = self.checkout.scratch + os.sep if self.checkout else None
        return {k: path for k, path in self.files.items() if scratch and path.startswith(scratch)}

    def homes(self, wanted: list[str]) -> Files:
        """Of the wanted modules and the user's own, as they are told."""
        found: Files = {}
        for name, path in sorted(self.files.items()):
            top, is_library = name.partition(".")[0], name == os.path.basename(path)
            if top in wanted or not (is_library or LIBRARIES.search(path) or top == "torch"):
                found.setdefault(top, self.told(home_of(name, path)))
        return found

    def told(self, path: str) -> str:
        """As git names a file of a commit."""
        if self.checkout and Path(path).is_relative_to(self.checkout.folder):
            inside, commit = os.path.relpath(path, self.checkout.folder), self.checkout.commit
            return f"{commit[:7]}:{inside}" if commit else os.path.join(self.checkout.root, inside)
        return path

    def fault(self) -> str | None:
        """Why some of what ran as the commit's code was not."""
        if not ((checkout := self.checkout) and checkout.commit):
            return None
        own = self.own()
        for name, path in self.files.items():
            if checkout.is_todays(path):
                return f"it loaded the working tree's {path}; --setup can build the commit's own"
            if name not in own and (home := original_of(name, Path(path), checkout)):
                return (
                    f"it loaded {path}, and not {self.told(str(home))}; list the folder that holds"
                    f" {name} under `path` in the spec, or install it as editable"
                )
        return None

    def is_unchanged_in(self, other: "Origins") -> bool:
        own = self.own().items()
        return all(digest_of(path) == digest_of(other.files.get(k, "")) for k, path in own)

    def has_files_of(self, other: "Origins") -> bool:
        """For a commit: whether nothing that it loaded is its own."""
        if self.checkout:
            return not self.own()
        tops = [{k: v for k, v in side.files.items() if ".so" not in k} for side in (self, other)]
        return tops[0] == tops[1]

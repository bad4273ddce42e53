"""Lending a sealed copy what git does not have, such as weights. It gets copies, never links."""

import ast
import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..console import say
from ..runtime.across.checkout import Checkout
from ..runtime.core.account import first_few

# A file or folder beyond either is lent only if the spec or an error names it.
MOST_BYTES, MOST_FILES = 256 * 2**20, 10_000
MOST_REHEARSALS = 8
# By these a folder shows that it is a tool's own, or an environment.
TOOLS_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")
COMPILED = re.compile(r"\.(so[.\d]*|dylib|pyd|dll)$")
# Runs the work once, up to the first error that the given function finds to be of interest.
Rehearse = Callable[[Callable[[str], object]], str]


def is_code(path: Path) -> bool:
    """A module of constants alone, such as a generated _version.py, is data."""
    if path.suffix != ".py":
        return bool(COMPILED.search(path.name)) or os.path.exists(path / "__init__.py")
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        definitions = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda
        return any(isinstance(node, definitions) for node in ast.walk(ast.parse(path.read_bytes())))
    return True


def is_a_tools(path: Path) -> bool:
    is_marked = any(os.path.exists(path / mark) for mark in TOOLS_MARKS)
    return is_marked or path.name in (".git", "__pycache__")


@dataclass
class Lender:
    checkout: Checkout
    versioned: set[Path]  # Adding one of these is a change like any other.
    lent: set[Path] = field(default_factory=set)

    def copy_of(self, path: Path) -> Path:
        return Path(self.checkout.folder, path.relative_to(self.checkout.root))

    def is_barred(self, path: Path) -> bool:
        """A commit must build its own code."""
        return is_a_tools(path) or (bool(self.checkout.commit) and is_code(path))

    def missing_in(self, folder: Path) -> Iterator[Path]:
        """The outermost that the copy lacks, and that git does not have either."""
        for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK) else ():
            copy = self.copy_of(path)
            if path not in self.versioned and not os.path.lexists(copy):
                yield from [path] if path.exists() else []
            elif path.is_dir() and not (copy.is_symlink() or copy.is_file() or is_a_tools(path)):
                yield from self.missing_in(path)

    def waiting(self) -> list[Path]:
        return [p for p in self.missing_in(Path(self.checkout.root)) if not self.is_barred(p)]

    def files_in(self, path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        """Through links, but for those that lead back."""
        real = path.resolve()
        if self.is_barred(path) or any(one.is_relative_to(real) for one in above):
            return
        if path.is_dir() and os.access(path, os.R_OK):
            for inner in path.iterdir():
                yield from self.files_in(inner, (*above, real))
        elif path.is_file() and os.access(path, os.R_OK):
            yield path

    def is_small(self, path: Path) -> bool:
        files = list(itertools.islice(self.files_in(path), MOST_FILES + 1))
        return len(files) <= MOST_FILES and sum(f.stat().st_size for f in files) <= MOST_BYTES

    def lend(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path.is_dir():
                self.copy_of(path).mkdir(parents=True, exist_ok=True)
            for file in self.files_in(path, (Path(self.checkout.root),)):
                if not os.path.lexists(copy := self.copy_of(file)):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, copy)
                    self.lent.add(file)

    def named_in(self, text: str, starts: Iterable[Path]) -> list[Path]:
        """What is waiting, and stands in the text as a path from one of those folders."""
        text = text.replace(self.checkout.folder, self.checkout.root)
        words = {*re.findall(r"[^\s'\"`,:;()\[\]{}]+", text), *re.split("['\"\n]", text)}
        paths = {Path(os.path.normpath(start / word)) for start in starts for word in words}
        waiting = set(self.waiting())
        return sorted(p for p in paths if waiting & {p, *p.parents} and os.path.exists(p))

    def made_among(self, waiting: list[Path]) -> list[Path]:
        """The files that the copy's own code has made, and that the tree has too."""
        copies = (f for p in waiting for f in (self.copy_of(p), *self.copy_of(p).rglob("*")))
        here = (
            Path(self.checkout.root, f.relative_to(self.checkout.folder))
            for f in copies
            if f.is_file()
        )
        return [path for path in here if path.exists() and path not in self.lent]

    def lend_what_it_needs(self, rehearse: Rehearse, specs: str, starts: list[Path]) -> list[Path]:
        """It first runs with nothing, so that it makes its own caches. Gives those."""
        root, title = Path(self.checkout.root), self.checkout.commit[:7] or "the working copy"
        self.lend(path for path in self.waiting() if path.suffix == ".py")
        modules = set(self.lent)
        unbuilt = [path for path in self.missing_in(root) if COMPILED.search(path.name)]
        waiting, errors = self.waiting(), ""
        for _ in range(MOST_REHEARSALS if waiting or unbuilt else 0):
            errors, count = rehearse(lambda error: self.named_in(error, starts)), len(self.lent)
            self.lend(self.named_in(errors, starts))
            if len(self.lent) == count:
                break
        made = self.made_among(waiting)
        if self.checkout.commit and (
            needed := sorted(str(p.relative_to(root)) for p in self.lent - modules)
        ):
            say(f"{title} is lent {first_few(needed)}; if your build makes that, give --setup")
        self.lend([*filter(self.is_small, self.waiting()), *self.named_in(specs, starts)])
        for path in self.waiting():
            say(f"{title} is not lent {path.relative_to(root)}: it is large, and no spec names it")
        for path in unbuilt if self.checkout.commit else ():
            if path.name.partition(".")[0] in errors:
                say(f"{title} is not lent {path.relative_to(root)}; --setup can build its own")
        return made

"""Reading commits. Nothing here writes to the user's tree, index or refs."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..building.layout import specs_folder
from ..errors import Fault, UsageFault
from ..runtime.across.checkout import Checkout

# Each of these would write to the repository, or leave files out.
PLAIN = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.splitIndex=0",
    "core.sparseCheckout=0",
]
# A hook is given these for its own repository, and a submodule has others.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


class SetupFault(Fault):
    """A commit could not be made ready to run."""


def plain_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}


def git(folder: Path, *words: str, **variables: str) -> str:
    settings = [word for setting in PLAIN for word in ("-c", setting)]
    done = subprocess.run(
        ["git", *settings, *words],
        cwd=folder,
        env=plain_variables() | variables,
        capture_output=True,
    )
    if done.returncode:
        raise SetupFault(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def write_tree(repository: Path, commit: str, folder: Path) -> None:
    """Through an index of its own. An archive would lack what is marked export-ignore."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        index = os.path.join(scratch, "index")
        git(repository, "read-tree", commit, GIT_INDEX_FILE=index)
        git(repository, "checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=index)
    for entry in git(repository, "ls-tree", "-rz", commit).split("\0")[:-1]:
        facts, name = entry.split("\t", 1)
        if facts.split()[1] == "commit" and (repository / name / ".git").exists():
            write_tree(repository / name, facts.split()[2], folder / name)


def versioned_paths(root: Path) -> set[Path]:
    """With their folders. Adding such a file is a change like any other, unless it is a spec's."""
    listed = git(root, "ls-files", "-z", "--recurse-submodules")
    listed += git(root, "ls-files", "-z", "--others", "--exclude-standard")
    names = (Path(name) for name in listed.split("\0") if name)
    files = (name for name in names if not specs_folder(name.parent))
    return {root / path for name in files for path in (name, *name.parents)}


def lend_missing(tree: Path, folder: Path, withheld: set[Path]) -> None:
    """Links to what the commit lacks, such as weights that git ignores, but not to Python."""
    for today in tree.iterdir():
        then = folder / today.name
        if not os.path.lexists(then):
            is_python = today.suffix == ".py" or os.path.exists(today / "__init__.py")
            if is_python or today.name in (".git", "__pycache__"):
                continue
            if today not in withheld:
                folder.mkdir(parents=True, exist_ok=True)
                then.symlink_to(today)
        if today.is_dir() and not (today.is_symlink() or then.is_symlink() or then.is_file()):
            lend_missing(today, then, withheld)


@dataclass(frozen=True)
class Repository:
    root: Path
    needed: Sequence[Path]  # Folders from which relative paths start.
    setup: str | None = None

    @classmethod
    def around(cls, specs: Sequence[Path], setup: str | None) -> "Repository":
        """That of the working directory, or else of a spec."""
        folders = [Path.cwd(), *(spec.parent.resolve() for spec in specs)]
        for folder in folders:
            try:
                return cls(
                    Path(git(folder, "rev-parse", "--show-toplevel")).resolve(), folders, setup
                )
            except SetupFault as error:
                cause = str(error).partition("fatal: ")[2]
            except FileNotFoundError:
                raise UsageFault("git is not installed") from None
        raise UsageFault(f"there are no commits to compare with: {cause}")

    def git(self, *words: str) -> str:
        return git(self.root, *words)

    def commit_of(self, revision: str) -> str:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except SetupFault:
            is_shallow = self.git("rev-parse", "--is-shallow-repository") == "true"
            hint = "; the clone is shallow, so fetch it first" if is_shallow else ""
            raise UsageFault(f"{self.root} has no commit named {revision}{hint}") from None

    def title_of(self, commit: str) -> str:
        return f"{commit[:7]} {self.git('log', '-1', '--no-show-signature', '--format=%s', commit)}"

    def parents_of(self, commit: str) -> list[str]:
        return self.git("rev-parse", f"{commit}^@").split()

    def line_between(self, good: str, bad: str) -> list[str]:
        """The first parents of `bad`, itself last, that descend from `good`."""
        span = f"{good}..{bad}"
        later = set(self.git("rev-list", "--ancestry-path", span).split())
        return [
            c
            for c in self.git("rev-list", "--first-parent", "--reverse", span).split()
            if c in later
        ]

    def build(self, checkout: Checkout, command: str) -> None:
        done = subprocess.run(
            command,
            shell=True,
            cwd=checkout.folder,
            env=plain_variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode:
            ending = done.stdout.decode(errors="replace").splitlines()[-20:]
            told = f"--setup exited with {done.returncode} in {checkout.commit[:7]}"
            raise SetupFault("\n".join([told, *ending]))

    @contextlib.contextmanager
    def checked_out(self, commit: str) -> Iterator[Checkout]:
        with tempfile.TemporaryDirectory(prefix="specgen-", ignore_cleanup_errors=True) as scratch:
            checkout = Checkout(str(self.root), os.path.realpath(scratch), commit)
            write_tree(self.root, commit, Path(checkout.folder))
            for folder in self.needed:  # As links, their `..` would lead to the working tree.
                os.makedirs(checkout.moved(str(folder)), exist_ok=True)
            if self.setup:
                self.build(checkout, self.setup)
            # Last, so that a build cannot write through the links.
            lend_missing(self.root, Path(checkout.folder), versioned_paths(self.root))
            yield checkout

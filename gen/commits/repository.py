"""Reading commits. Nothing here writes to the user's tree, index or refs."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..building.layout import specs_folder
from ..console import say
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
# Runs $1, and kills all that it has started once its standard input closes, however we end.
TETHERED = 'exec 3<&0 </dev/null; (read _ <&3; kill -KILL 0) & sh -c "$1" 3<&-'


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
            try:
                git(repository / name, "cat-file", "-e", wanted := facts.split()[2])
            except SetupFault:
                cure = f"if the spec needs it, run: git -C {shlex.quote(name)} fetch --unshallow"
                say(f"submodule {name} is left out, as its clone lacks {wanted[:7]}; {cure}")
            else:
                write_tree(repository / name, wanted, folder / name)


def listed_files(root: Path) -> set[Path]:
    """All that git does not ignore."""
    listed = git(root, "ls-files", "-z", "--recurse-submodules")
    listed += git(root, "ls-files", "-z", "--others", "--exclude-standard")
    return {Path(name) for name in listed.split("\0") if name}


def versioned_paths(root: Path) -> set[Path]:
    """With their folders, but for what lies with the specs."""
    files = (name for name in listed_files(root) if not specs_folder(name.parent))
    return {root / path for name in files for path in (name, *name.parents)}


def copy_of_working_tree(beside: Checkout) -> Checkout:
    """Without what git ignores. It is removed with the other copy."""
    checkout, root = Checkout(beside.root, f"{beside.scratch}/.working", ""), Path(beside.root)
    for name in listed_files(root):
        if (root / name).is_file() or (root / name).is_symlink():
            (copy := Path(checkout.folder, name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, copy, follow_symlinks=False)
    os.makedirs(checkout.moved(os.getcwd()), exist_ok=True)
    return checkout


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
        raise UsageFault(f"there is no such file, and no commits to compare with: {cause}")

    def git(self, *words: str) -> str:
        return git(self.root, *words)

    def commit_of(self, revision: str) -> str:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except SetupFault:
            is_shallow = self.git("rev-parse", "--is-shallow-repository") == "true"
            hint = "; the clone is shallow, so fetch it first" if is_shallow else ""
            told = f"{self.root} has no commit named {revision}, and there is no such file"
            raise UsageFault(told + hint) from None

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
        with tempfile.TemporaryFile() as printed:
            # Leaving this block closes its standard input.
            with subprocess.Popen(
                ["sh", "-c", TETHERED, "sh", command],
                cwd=checkout.folder,
                env=plain_variables(),
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as done:
                done.wait()
            printed.seek(0)
            ending = printed.read().decode(errors="replace").splitlines()[-20:]
        if done.returncode:
            told = f"--setup exited with {done.returncode} in {checkout.commit[:7]}"
            raise SetupFault("\n".join([told, *ending]))

    @contextlib.contextmanager
    def checked_out(self, commit: str) -> Iterator[Checkout]:
        with tempfile.TemporaryDirectory(prefix="specgen-", ignore_cleanup_errors=True) as scratch:
            checkout = Checkout(str(self.root), os.path.realpath(scratch), commit)
            write_tree(self.root, commit, Path(checkout.folder))
            for folder in self.needed:
                os.makedirs(checkout.moved(str(folder)), exist_ok=True)
            if self.setup:
                self.build(checkout, self.setup)
            yield checkout

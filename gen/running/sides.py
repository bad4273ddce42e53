"""What a run is told to compare: a commit, a recording, interpreters, or variables."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..building.layout import find_targets
from ..commits.repository import Repository
from ..errors import UsageFault
from ..recordings.file import Recording
from ..runtime.across.terms import Terms
from .environments import WORKING, Environment, read_environments
from .selection import Selection


@dataclass(frozen=True)
class Sides:
    against: str | None = None
    setup: str | None = None
    pythons: Sequence[str] = ()
    variables: Sequence[str] = ()
    min_speedup: float | None = None
    restarts: int | None = None

    @property
    def terms(self) -> Terms:
        return Terms(self.restarts, self.min_speedup)

    def check(self, selection: Selection) -> None:
        """A flag that would be ignored is refused."""
        has_environments = bool(self.pythons or self.variables)
        if self.against == "":
            raise UsageFault("--against is empty; name a commit or a recording")
        if self.against and has_environments:
            raise UsageFault("--against cannot be combined with --python or --env")
        if self.setup and not self.against:
            raise UsageFault("--setup needs --against")
        for flag, value in (("--restarts", self.restarts), ("--min-speedup", self.min_speedup)):
            if value and not (self.against or has_environments):
                raise UsageFault(f"{flag} needs --python or --env, or --against")
        if self.min_speedup and "timing" not in (selection.checks or ["timing"]):
            raise UsageFault("--min-speedup needs the timing check, which --check leaves out")

    @contextlib.contextmanager
    def opened(self, paths: Sequence[Path], selection: Selection) -> Iterator[list[Environment]]:
        """None or at least two. The first is the reference."""
        self.check(selection)
        if not self.against:
            yield read_environments(self.pythons, self.variables)
            return
        if (path := Path(self.against)).is_file():
            if self.setup or self.min_speedup or self.restarts:
                raise UsageFault("--setup, --min-speedup and --restarts need a commit, not a file")
            yield [Environment(path.name, recording=Recording.opened(path)), Environment(WORKING)]
            return
        repository = Repository.around([t.spec for t in find_targets(paths)], self.setup)
        commit = repository.commit_of(self.against)
        is_named = self.against != WORKING and not commit.startswith(self.against)
        with repository.checked_out(commit) as checkout:
            first = Environment(self.against if is_named else commit[:7], checkout=checkout)
            yield [first, Environment(WORKING)]

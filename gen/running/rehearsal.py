"""Running a commit's code alone: to see which files it needs, and which of its variants ran."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..building.layout import absolute, specs_in
from ..commits.lending import Lender
from ..commits.repository import versioned_paths
from ..compiler.api import Compiled, compile_file, only_checks
from ..compiler.errors import SpecError
from ..errors import Fault
from ..results.reading import failure_of
from ..runtime.across.checkout import Checkout
from ..runtime.core.results import Record, Status
from .environments import Environment
from .launch import Launch
from .supervise import TIMEOUT, ScriptRun

LaunchIn = Callable[[Environment, Compiled, Sequence[str]], Launch]


class Enough(Exception):
    """Ends a rehearsal."""


@dataclass(frozen=True)
class Rehearsal:
    checkout: Checkout
    launch_in: LaunchIn

    def results_of(self, compiled: Compiled, is_enough: Callable[[str], object]) -> list[Record]:
        def note(results: list[Record], unit: str | None) -> None:
            found.extend(results)
            if any(is_enough(result["reason"]) for result in results if result["reason"]):
                raise Enough

        side, found = Environment("rehearsal", checkout=self.checkout), list[Record]()
        launch = replace(self.launch_in(side, compiled, []), rehearses=True)
        with contextlib.suppress(Enough, Fault):
            ScriptRun(launch, TIMEOUT, lambda name, facts: None, note, is_quiet=True).run()
        return found

    def lend_for(self, specs: Sequence[Compiled]) -> bool:
        """Whether it made a file that the working tree has too."""

        def rehearse(is_enough: Callable[[str], object]) -> str:
            results = (result for spec in specs for result in self.results_of(spec, is_enough))
            return "\n".join(result["reason"] or "" for result in results)

        lender = Lender(self.checkout, versioned_paths(Path(self.checkout.root)))
        sources = [spec.document.source for spec in specs]
        starts = [Path.cwd(), Path(self.checkout.root), *(s.path.parent.resolve() for s in sources)]
        return bool(lender.lend_what_it_needs(rehearse, "\n".join(s.text for s in sources), starts))

    def specs_then(self, paths: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
        """The commit's that are not as today, each with today's path."""
        for path in map(absolute, paths):
            moved = Path(self.checkout.moved(str(path)))
            for then in specs_in(moved) if moved.is_dir() else [moved] if moved.exists() else []:
                today = path / then.relative_to(moved)
                if not today.exists() or today.read_bytes() != then.read_bytes():
                    yield then, today

    def gone_variants(self, paths: Sequence[Path], title: str) -> Iterator[Record]:
        """A failure for each that ran at the commit, and that today's specs no longer have."""
        for then, today in self.specs_then(paths):
            try:
                old = only_checks(compile_file(then), ["memory"])
                kept = [v.name for v in compile_file(today).spec.variants] if today.exists() else []
            except SpecError:
                continue
            gone = [variant.name for variant in old.spec.variants if variant.name not in kept]
            results = self.results_of(old, lambda reason: False) if gone else []
            for name in gone:
                if any((r["variant"], r["status"]) == (name, Status.PASS) for r in results):
                    found = failure_of(name, f"it ran in {title}, and is gone from {today.name}")
                    yield found | Record(spec=old.spec.name, status=Status.FAIL, against=title)

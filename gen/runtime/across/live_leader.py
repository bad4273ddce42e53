"""Leading environments or commits: each variant is held against itself in the first."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..checks.equivalence.check import Equivalence
from ..checks.timing.check import Timing
from ..core.case import Case
from ..core.errors import FAILURES
from ..core.lineup import Check, Lineup
from ..core.results import Result, Status
from ..core.scope import Scope
from ..core.side import Side
from .checkout import Checkout
from .contest import Contest
from .first_values import store_of
from .leader import Entered, Leader
from .origins import SAME_FILES, Origins
from .peer import Peer, PeerSide, turn_all_to
from .restarts import time_across
from .service import Unit, environment_on, files_on


@dataclass
class LiveLeader(Leader):
    peers: dict[str, Peer]
    folder: str  # Of what the sides share.
    on_environment: Callable[[str, Scope], None]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.undescribed = list(self.peers)[:-1]

    def side_of(self, case: Case, variant: str, environment: str) -> Side:
        """Demands speak of the sides only if there are no other variants to speak of."""
        peer, is_first = self.peers[environment], environment == next(iter(self.peers))
        void: tuple[str, ...] = ()
        # What was wrong with a commit is no reason to refuse the change that follows it.
        if len(case.scenario.variants) > 1 or (is_first and self.terms.is_a_change):
            void = "asserts", "min_speedup"
        is_last = environment == list(self.peers)[-1]
        return PeerSide(
            peer=peer, title=environment, stand_in=variant, has_our_code=is_last, void=void
        )

    def start_anew(self, case: Case, names: dict[str, dict[str, str]]) -> None:
        for part in ("entries", "tensors"):
            shutil.rmtree(f"{self.folder}/{part}", ignore_errors=True)
        turn_all_to(self.peers.values(), None)
        store_of(Lineup(case)).begin_case({})
        for environment, peer in self.peers.items():
            peer.unit = Unit(case.number, case.values, case.device, names.get(environment, {}))
            peer.start()

    def contests_in(self, case: Case) -> list[Contest]:
        case.session.surroundings.are_paired = False
        self.start_anew(case, {})
        contests = [
            Contest.of(
                case, self.checks, {(name, k): self.side_of(case, name, k) for k in self.peers}
            )
            for name in case.session.names
        ]
        for name in list(self.undescribed):
            with contextlib.suppress(*FAILURES):  # Each variant will meet it again.
                found = self.peers[name].ask(environment_on, contests[0].lineup, "")
                self.on_environment(name, found)
                self.undescribed.remove(name)
        return contests

    def rename(self, contests: list[Contest]) -> bool:
        names: dict[str, dict[str, str]] = {environment: {} for environment in self.peers}
        for contest in reversed(contests):
            for name, (_, environment) in contest.places.items():
                names[environment] |= contest.names_for(name)
        if is_renamed := any(names.values()):
            self.start_anew(contests[0].lineup.case, names)
        return is_renamed

    def origins(self, contest: Contest) -> dict[str, Origins]:
        """Once the work has run, which may import more."""
        found: dict[str, Origins] = {}
        for name, peer in self.peers.items():
            given = peer.starter.order["checkout"]
            with contextlib.suppress(*FAILURES):
                files = peer.ask(files_on, contest.lineup, "")
                found[name] = Origins(files, Checkout(**given) if given else None)
                if homes := found[name].homes(list(contest.lineup.scenario.modules)):
                    self.tell(f"{name} loaded {', '.join(map(' from '.join, homes.items()))}")
                    self.on_environment(name, {"modules": homes})
        return found

    def objections(self, contests: list[Contest], has_passed: bool) -> list[tuple[str, Result]]:
        origins, found = self.origins(contests[0]), []
        for name, own in origins.items():
            if fault := own.fault():
                return [(name, Result("", Equivalence.name, "output", Status.ERROR, fault))]
        first = origins.pop(next(iter(self.peers)), None)
        for name, own in origins.items() if has_passed and self.terms.must_differ else ():
            if first and first.has_files_of(own):
                told = f"{SAME_FILES}, so there is nothing to compare"
                found.append((name, Result("", Equivalence.name, "output", Status.SKIPPED, told)))
            elif first and first.checkout and first.is_unchanged_in(own):
                self.tell("the code that they loaded is the same, byte for byte")
        return found

    def run(self, check: Check) -> Iterator[Entered]:
        if not isinstance(check, Timing):
            yield from super().run(check)
        elif lineups := [contest.lineup for contest in self.contests]:
            for phase in lineups[0].phases(check.phases):
                for lineup, result in time_across(check, lineups, phase, self.terms):
                    yield lineup, lineup.enter(check, result)

    def stop(self) -> None:
        for peer in self.peers.values():
            peer.stop()
